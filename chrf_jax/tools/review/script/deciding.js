// What the person can decide, and which photos a decision is for.

import { picture } from "./card.js";
import { askForMerge, askForName, emptyClass } from "./choosing.js";
import { photos } from "./data.js";
import * as decisions from "./decisions.js";
import { byId, counted, notify } from "./dom.js";
import { leadingNames } from "./filters.js";
import * as grid from "./grid.js";
import { keyOf, nameOf } from "./names.js";

const isUndecided = (photo) => !decisions.outcome(photo).isDecidedHere;

// Gives the selection, or else the photo at the cursor. Nothing is decided unseen, so if those
// have scrolled away, this only shows what the next key will be for.
function targets({ withSighting }) {
  if (!grid.shown.length) return [];
  if (grid.selection.size) {
    const places = grid.shown.flatMap((photo, place) => (grid.selection.has(photo) ? place : []));
    if (places.some(grid.isInView)) return places.map((place) => grid.shown[place]);
    grid.moveTo(places[0]);
    notify("Your selection had scrolled away. Here it is: now decide.");
    return [];
  }
  if (!grid.isInView(grid.cursor)) {
    grid.moveTo(grid.firstInView());
    notify("The blue frame had scrolled away. It is here now, and nothing was decided.");
    return [];
  }
  const photo = grid.current();
  const companions = withSighting ? grid.companionsOf(photo) : [];
  // A frame that was marked as empty or left out keeps that when its sighting gets a name.
  const before = keyOf(decisions.outcome(photo).names);
  const follows = (other) => {
    const { names, by, leftOut } = decisions.outcome(other);
    return by !== "person" || (!leftOut && keyOf(names) === before);
  };
  return [photo, ...companions.filter((other) => other !== photo && follows(other))];
}

// `changeOf` gives a photo's new `names`, or why it is `leftOut`, or nothing to pass it over.
function decide(chosen, changeOf, { reveal = true } = {}) {
  const changes = new Map();
  for (const photo of chosen) {
    const change = changeOf(photo);
    if (!change) continue;
    const key = JSON.stringify(change);
    if (!changes.has(key)) changes.set(key, { ...change, photos: [] });
    changes.get(key).photos.push(photo.number);
  }
  if (!changes.size) return;

  const summary = inWords([...changes.values()]);
  const done = new Set(chosen);
  const from = grid.selection.size ? grid.shown.indexOf(chosen[0]) : grid.cursor;
  const next = grid.shown.findIndex((photo, place) => place > from && !done.has(photo));
  grid.selection.clear();
  decisions.add({ summary, changes: [...changes.values()] });
  grid.moveTo(next < 0 ? grid.cursor : next, { reveal });
  notify(`${summary}.`);
}

function inWords(changes) {
  const count = counted(changes.flatMap((change) => change.photos).length, "photo");
  if (changes.length > 1) return `Named ${count}`;
  const [{ names, leftOut }] = changes;
  return leftOut ? `Left out ${count}` : `Named ${count} ${nameOf(names)}`;
}

const named = (names) => names?.length && { names: decisions.afterMerges(names) };

export function accept() {
  // Accepting a whole selection does not overrule what was decided within it.
  const isOverruled = (photo) => grid.selection.size && (!isUndecided(photo) || photo.leftOut);
  decide(targets({ withSighting: true }), (photo) => !isOverruled(photo) && named(photo.suggestion));
}

export function keepLabel() {
  decide(targets({ withSighting: true }), (photo) => named(photo.label));
}

// Gives them all that guess of the photo at the cursor.
export function takeGuess(place, options) {
  const chosen = targets({ withSighting: true });
  decide(chosen, () => named(grid.current().guesses[place]?.names), options);
}

export async function name() {
  const chosen = targets({ withSighting: true });
  if (!chosen.length) return;
  const likeliest = chosen[0].guesses.map((guess) => decisions.afterMerges(guess.names));
  byId("subject").append(picture(chosen[0])); // since the question may hide its card
  const names = await askForName(`Name ${counted(chosen.length, "photo")}`, likeliest);
  byId("subject").replaceChildren();
  decide(chosen, () => named(names));
}

export function markEmpty() {
  const names = emptyClass();
  decide(targets({ withSighting: false }), () => ({ names }));
}

export function leaveOut() {
  decide(targets({ withSighting: false }), () => ({ leftOut: "yes" }));
}

export function dropDuplicate() {
  decide(targets({ withSighting: false }), () => ({ leftOut: "duplicate" }));
}

export async function merge() {
  const step = await askForMerge(grid.current() ? [leadingNames(grid.current())] : []);
  if (!step) return;
  const summary = `Merged ${nameOf(step.merge)} into ${nameOf(step.into)}`;
  decisions.add({ summary, ...step });
  notify(`${summary}.`);
}

export function undo() {
  if (!decisions.canUndo()) return;
  const step = decisions.undo();
  const place = grid.shown.indexOf(photos[step.changes?.[0].photos[0]]);
  if (place >= 0) grid.moveTo(place);
  notify(`Undone: ${step.summary}.`);
}
