// What page.py wrote. A class is given by its lineage: the names from the top level down to it.

import { byId } from "./dom.js";

const page = JSON.parse(byId("data").textContent);
// This comes from paths.js, which stays behind when the page is handed on.
const own = window.withWholePaths?.key === page.key ? window.withWholePaths : null;

export const { key, levels, calibrated } = page;
export const isAudit = page.kind === "audit";
export const training = (own ?? page).training;
export const classes = page.classes.filter((names) => names.length);

export const photos = page.photos.map((photo, number) => ({
  path: "",
  sighting: "",
  leftOut: "",
  similar: [],
  ...photo,
  number,
  label: page.classes[photo.label ?? 0],
  answer: page.classes[photo.answer ?? 0],
  suggestion: page.classes[photo.suggestion ?? 0],
  guesses: (photo.guesses ?? []).map(([id, sureness]) => ({ names: page.classes[id], sureness })),
  folder: own?.folders[number] ?? (photo.path ?? "").split("/").slice(0, -1).join("/"),
  day: own?.days[number] ?? "",
}));

// The others are labelled photos that are only shown for comparison.
export const listed = page.order.map((number) => photos[number]);

export function groupedBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

// The photos of each sighting, in the order in which they are listed.
export const sightings = groupedBy(listed, (photo) => photo.sighting);
sightings.delete("");
