// The person's decisions, as a list of steps. All else follows from it, so undoing drops the last.
//
// A step has an `id` and a `summary`. It has either `changes`, each of which gives some `photos`
// their `names` or a reason for being `leftOut`, or a `merge` of one class `into` another.

import { classes, key, photos } from "./data.js";
import { keyOf, startsWith } from "./names.js";
import { recall, remember } from "./storage.js";

const STORE = `chrf-review-${key}`;

let steps = [];
let savedStep = null; // the id of the last step in the table that was saved last
let decided = new Map(); // by a photo's number, the last change to it
let merges = [];
let outcomes = []; // by a photo's number, as far as they have been asked for

export const events = new EventTarget();

function replay() {
  decided = new Map();
  for (const change of steps.flatMap((step) => step.changes ?? [])) {
    for (const number of change.photos) decided.set(number, change);
  }
  merges = steps.filter((step) => step.merge);
  outcomes = new Array(photos.length);
  events.dispatchEvent(new Event("change"));
}

function store() {
  remember(STORE, { steps, savedStep });
  replay();
}

function load() {
  ({ steps, savedStep } = recall(STORE) ?? { steps: [], savedStep: null });
  replay();
}

export function add(step) {
  steps.push({ id: Math.random().toString(36).slice(2), ...step });
  store();
}

export function undo() {
  const step = steps.pop();
  store();
  return step;
}

export function markSaved() {
  savedStep = steps.at(-1)?.id ?? "";
  store();
}

export const canUndo = () => steps.length > 0;

export const isUntouched = () => !steps.length && savedStep === null;

export const isSaved = () => savedStep === (steps.at(-1)?.id ?? "");

export function afterMerges(names) {
  let result = names;
  for (const { merge, into } of merges) {
    if (startsWith(result, merge)) result = [...into, ...result.slice(merge.length)];
  }
  return result;
}

// What holds for a photo now. `by` is "person", "model" or, if it is undecided, "".
export function outcome(photo) {
  outcomes[photo.number] ??= workedOut(photo);
  return outcomes[photo.number];
}

function workedOut(photo) {
  const change = decided.get(photo.number);
  const isDecidedHere = Boolean(change);
  const leftOut = change ? (change.leftOut ?? "") : photo.leftOut;
  const given = change?.names ?? photo.label;
  if (given.length || leftOut) {
    return { names: afterMerges(given), by: "person", leftOut, isDecidedHere };
  }
  const by = photo.answer.length ? "model" : "";
  return { names: afterMerges(photo.answer), by, leftOut, isDecidedHere };
}

// The classes of all levels, with those that were added and without those that were merged away.
export function currentClasses() {
  const added = [...new Set(decided.values())].map((change) => change.names ?? []);
  const found = new Map();
  for (const names of [...classes, ...added].map(afterMerges)) {
    for (let end = 1; end <= names.length; end++) {
      found.set(keyOf(names.slice(0, end)), names.slice(0, end));
    }
  }
  return [...found.values()];
}

window.addEventListener("storage", (event) => {
  if (event.key === STORE) load(); // the same page is open in another tab
});
load();
