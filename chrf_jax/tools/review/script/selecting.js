// Moves the cursor, and selects photos.

import { counted, notify } from "./dom.js";
import * as grid from "./grid.js";

function announce() {
  const { size } = grid.selection;
  notify(size ? `${counted(size, "photo")} selected. The next decision is for all of them.` : "");
  grid.redraw();
}

// After a scroll, the cursor comes to the screen, and not the screen back to the cursor.
function bringCursor() {
  if (grid.isInView(grid.cursor)) return false;
  grid.moveTo(grid.firstInView());
  return true;
}

export function step(places, extend) {
  if (bringCursor()) return;
  if (extend) extendTo(grid.cursor + places);
  else grid.moveTo(grid.cursor + places);
}

export function extendTo(place) {
  const from = grid.cursor;
  grid.moveTo(place);
  const run = grid.shown.slice(Math.min(from, grid.cursor), Math.max(from, grid.cursor) + 1);
  for (const photo of run) grid.selection.add(photo);
  announce();
}

export function toggle() {
  if (!grid.shown.length || bringCursor()) return;
  if (!grid.selection.delete(grid.current())) grid.selection.add(grid.current());
  announce();
}

export function selectAll() {
  if (grid.selection.size === grid.shown.length) grid.selection.clear();
  else for (const photo of grid.shown) grid.selection.add(photo);
  announce();
}

export function clear() {
  grid.selection.clear();
  announce();
}
