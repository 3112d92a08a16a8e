// The grid, with its cursor and selection. Only the cards near the screen exist at any time.

import { card, refresh } from "./card.js";
import { isAudit, listed } from "./data.js";
import { byId } from "./dom.js";

const SPARE_ROWS = 2; // above and below the screen, so that their pictures are ready in time
const PICTURE_MIDDLE = 82; // pixels from a card's top. A card counts as in view if this point is.

const grid = byId("grid");
const cards = new Map(); // by place
let layout = null;

export let shown = [];
export let cursor = 0; // a place in `shown`
export const selection = new Set(); // of photos
export const events = new EventTarget();

export const current = () => shown[cursor];

export const columns = () => layout.columns;

export function show(photos) {
  shown = photos;
  cursor = 0;
  selection.clear();
  byId("nothing").hidden = shown.length > 0;
  window.scrollTo(0, 0);
  lay();
}

export function moveTo(place, { reveal = true } = {}) {
  cursor = Math.max(0, Math.min(place, shown.length - 1));
  if (reveal) scrollToCursor();
  redraw();
}

export function isInView(place) {
  const [top, bottom] = view();
  const middle = topOf(place) + PICTURE_MIDDLE;
  return top <= middle && middle <= bottom;
}

export function firstInView() {
  const row = Math.ceil((view()[0] - PICTURE_MIDDLE) / layout.step);
  return Math.max(0, row) * layout.columns;
}

// The photos in the grid that get a name together with this one.
export function companionsOf(photo) {
  const together = photo?.sighting && !photo.apart && byId("sightings").control.checked;
  if (!together) return [];
  return shown.filter((other) => other.sighting === photo.sighting && !other.apart);
}

export function redraw() {
  draw();
  const companions = new Set(selection.size ? [] : companionsOf(current()));
  for (const [place, made] of cards) {
    refresh(made, shown[place]);
    made.classList.toggle("companion", companions.has(shown[place]));
    mark(made, place);
  }
  events.dispatchEvent(new Event("change"));
}

// The part of the grid that the header and the footer leave free, in pixels from the grid's top.
function view() {
  const { top } = grid.getBoundingClientRect();
  const header = document.querySelector("header").getBoundingClientRect();
  const footer = document.querySelector("footer").getBoundingClientRect();
  return [header.bottom - top, footer.top - top];
}

const topOf = (place) => Math.floor(place / layout.columns) * layout.step;

function scrollToCursor() {
  const [top, bottom] = view();
  const above = topOf(cursor) - layout.gap - top;
  const below = topOf(cursor) + layout.step - bottom;
  window.scrollBy(0, Math.min(above, Math.max(below, 0)));
}

function lay() {
  const style = getComputedStyle(grid);
  const pixels = (name) => Number(style.getPropertyValue(name));
  const gap = pixels("--gap");
  const width = grid.clientWidth;
  const count = Math.max(1, Math.floor((width + gap) / (pixels("--least-width") + gap)));
  const stride = (width + gap) / count; // from one card to the next across, and `step` is down
  layout = { width, gap, columns: count, stride, step: pixels("--card-height") + gap };
  grid.style.height = `${Math.ceil(shown.length / count) * layout.step}px`;
  cards.clear();
  grid.replaceChildren();
  redraw();
}

function draw() {
  const [top, bottom] = view();
  const first = Math.max(0, Math.floor(top / layout.step) - SPARE_ROWS) * layout.columns;
  const rows = Math.ceil(bottom / layout.step) + SPARE_ROWS;
  const end = Math.min(shown.length, rows * layout.columns);
  for (const [place, made] of cards) {
    if (place < first || place >= end) {
      made.remove();
      cards.delete(place);
    }
  }
  for (let place = first; place < end; place++) {
    if (!cards.has(place)) cards.set(place, placed(place));
  }
}

function placed(place) {
  const made = card(shown[place]);
  made.dataset.place = place;
  made.style.top = `${topOf(place)}px`;
  made.style.left = `${(place % layout.columns) * layout.stride}px`;
  made.style.width = `${layout.stride - layout.gap}px`;
  refresh(made, shown[place]);
  mark(made, place);
  grid.append(made);
  return made;
}

function mark(made, place) {
  const isSelected = selection.has(shown[place]);
  made.classList.toggle("current", place === cursor);
  made.classList.toggle("selected", isSelected);
  made.querySelector("input").checked = isSelected;
}

grid.classList.toggle("audit", isAudit);
grid.classList.toggle("without-similar", !listed.some((photo) => photo.similar.length));
window.addEventListener("scroll", () => layout && draw());
window.addEventListener("resize", () => {
  // A phone changes the height whenever its address bar slides away.
  if (layout?.width === grid.clientWidth) draw();
  else if (layout) lay();
});
