// Starts the page, and turns keys and clicks into actions.

import { askForFilter } from "./choosing.js";
import { showCounts } from "./counts.js";
import { calibrated, isAudit, listed } from "./data.js";
import * as deciding from "./deciding.js";
import * as decisions from "./decisions.js";
import { byId, counted, number } from "./dom.js";
import * as filters from "./filters.js";
import * as grid from "./grid.js";
import { save } from "./saving.js";
import * as selecting from "./selecting.js";
import { remembers } from "./storage.js";
import * as viewer from "./viewer.js";

const FOR_REVIEW =
  "The photos that would teach the model most come first, so you can stop at any point. Accept " +
  "the name in bold for the photo in the blue frame, or choose another. Then save the table.";
const FOR_AUDIT =
  "The most suspect labels come first. Accept the name in bold for the photo in the blue frame, " +
  "keep its label, or choose another. Many suspects are only hard photos, so look first.";
const ON_SCORES = " The numbers are scores, since no labelled photos have calibrated this model.";

const ACTIONS = {
  ...deciding,
  save,
  showCounts,
  selectAll: selecting.selectAll,
  toggleViewer: viewer.toggle,
  showKeys: () => byId("keys").showModal(),
  showFindings: () => byId("report").showModal(),
  async filterByClass() {
    const names = await askForFilter();
    if (names) filters.keepToClass(names);
  },
};

const KEYS = new Map([
  ["a", ACTIONS.accept],
  ["r", ACTIONS.keepLabel],
  ["n", ACTIONS.name],
  ["e", ACTIONS.markEmpty],
  ["x", ACTIONS.leaveOut],
  ["d", ACTIONS.dropDuplicate],
  ["u", ACTIONS.undo],
  ["m", ACTIONS.merge],
  ["f", ACTIONS.toggleViewer],
  ["l", ACTIONS.filterByClass],
  ["c", ACTIONS.showCounts],
  ["s", ACTIONS.save],
  ["?", ACTIONS.showKeys],
  ["v", () => byId("view").focus()],
  [" ", selecting.toggle],
  ["escape", () => (viewer.isOpen() ? viewer.toggle() : selecting.clear())],
  ...[0, 1, 2].map((place) => [`${place + 1}`, () => deciding.takeGuess(place)]),
]);
const WITH_CONTROL = new Map([
  ["a", ACTIONS.selectAll],
  ["z", ACTIONS.undo],
  ["s", ACTIONS.save],
]);

const focusGrid = () => byId("grid").focus({ preventScroll: true });

const buttonFor = (action) => document.querySelector(`[data-action=${action}]`);

function stepFor(key) {
  const row = viewer.isOpen() ? 1 : grid.columns();
  return { arrowright: 1, j: 1, arrowleft: -1, k: -1, arrowdown: row, arrowup: -row }[key];
}

function onKey(event) {
  if (event.altKey || document.querySelector("dialog[open]")) return;
  const key = event.key.toLowerCase();
  const withControl = event.ctrlKey || event.metaKey;
  const isInMenu = event.target.matches("select");
  if (isInMenu && (key === "enter" || key === "escape")) {
    event.preventDefault();
    return focusGrid();
  }
  if (isInMenu && key.length > 1) return;
  if (event.target.matches("select, button, input") && (key === " " || key === "enter")) {
    if (event.repeat) event.preventDefault();
    return;
  }

  const places = !withControl && stepFor(key);
  const action = (withControl ? WITH_CONTROL : KEYS).get(key);
  if (!places && !action) return;
  event.preventDefault();
  focusGrid();
  if (places) selecting.step(places, event.shiftKey);
  else if (!event.repeat) action(); // a key that is held decides only once
}

function onClick(event) {
  const { action, guess } = event.target.closest("button")?.dataset ?? {};
  const card = event.target.closest(".card");
  if (!action && !guess && !card) return;
  if (event.detail) focusGrid(); // with a pointer, and not by Enter on a button
  // The second click of a double click would decide the next photo, unseen.
  if (event.detail > 1 && action !== "undo") {
    if (event.target.matches(".card input")) event.preventDefault();
    if (event.target.matches(".card .picture")) viewer.toggle();
    return;
  }
  if (action) return ACTIONS[action]();

  const place = card ? Number(card.dataset.place) : grid.cursor;
  if (event.shiftKey) return selecting.extendTo(place);
  if (guess && !grid.selection.has(grid.shown[place])) grid.selection.clear();
  grid.moveTo(place, { reveal: !grid.isInView(place) });
  if (guess) deciding.takeGuess(Number(guess), { reveal: !card });
  else if (event.target.matches("input") || event.ctrlKey || event.metaKey) selecting.toggle();
}

function showProgress() {
  const outcomes = listed.map(decisions.outcome);
  const done = outcomes.filter((each) => (isAudit ? each.isDecidedHere : each.by === "person"));
  byId("progress").textContent = `${number(done.length)} of ${counted(listed.length, "photo")} decided`;
  buttonFor("undo").disabled = !decisions.canUndo();

  let saved = remembers ? "Not saved yet" : "Not saved, and a reload would lose it";
  if (decisions.isSaved()) saved = "Saved";
  byId("saved").textContent = decisions.isUntouched() ? "" : saved;
  byId("saved").classList.toggle("unsaved", !decisions.isSaved());
}

function start() {
  byId("title").textContent = document.title;
  byId("introduction").append(isAudit ? FOR_AUDIT : FOR_REVIEW, calibrated ? "" : ON_SCORES);
  byId("introduction").after(byId("caveats").content);
  byId("report").querySelector("div").append(byId("findings").content);
  buttonFor("showFindings").hidden = !isAudit;
  buttonFor("keepLabel").hidden = !listed.some((photo) => photo.label.length);
  history.scrollRestoration = "manual";

  filters.start();
  showProgress();
  decisions.events.addEventListener("change", () => {
    showProgress();
    filters.countViews();
    grid.redraw();
  });
  document.addEventListener("keydown", onKey);
  document.addEventListener("click", onClick);
  window.addEventListener("beforeunload", (event) => {
    if (!remembers && decisions.canUndo() && !decisions.isSaved()) event.preventDefault();
  });
}

start();
