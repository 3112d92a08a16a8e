// Chooses the photos in the grid. One that is decided stays in place until the choice is made anew.

import { isAudit, listed, sightings } from "./data.js";
import { afterMerges, outcome } from "./decisions.js";
import { byId, number } from "./dom.js";
import * as grid from "./grid.js";
import { nameOf, startsWith } from "./names.js";

const isOpen = (photo) => outcome(photo).by !== "person";

const FOR_REVIEW = {
  "To decide": isOpen,
  "In doubt": (photo) => photo.doubtful && isOpen(photo),
  "The model is sure": (photo) => !photo.doubtful && outcome(photo).by === "model",
  Unknown: (photo) => photo.unknown && isOpen(photo),
  "Looks empty": (photo) => photo.looksEmpty && isOpen(photo),
  Decided: (photo) => !isOpen(photo),
};
const FOR_AUDIT = {
  Suspects: (photo) => photo.doubtful,
  "Likely wrong": (photo) => photo.likelyWrong,
  Decided: (photo) => outcome(photo).isDecidedHere,
};
const VIEWS = Object.entries({
  ...(isAudit ? FOR_AUDIT : FOR_REVIEW),
  Duplicates: (photo) => photo.duplicates,
  "Left out": (photo) => outcome(photo).leftOut,
  "All photos": () => true,
});

const viewMenu = byId("view");
const folderMenu = byId("folder");
const folders = [...new Set(listed.map((photo) => photo.folder))].sort();

export let onlyClass = [];

export const onlyFolder = () => folders[folderMenu.selectedIndex - 1];

export const isInFolder = (photo) => !folderMenu.selectedIndex || photo.folder === onlyFolder();

// A person's name for the photo, or else the model's best guess.
export function leadingNames(photo) {
  const { names, by } = outcome(photo);
  return by === "person" && names.length ? names : afterMerges(photo.suggestion);
}

export function keepToClass(names) {
  onlyClass = names;
  byId("class").textContent = names.length ? `Only ${nameOf(names)}` : "All classes";
  apply();
}

function chosenPhotos() {
  const wanted = afterMerges(onlyClass);
  return listed.filter((photo) => isInFolder(photo) && startsWith(leadingNames(photo), wanted));
}

function apply() {
  const [title, fits] = VIEWS[viewMenu.selectedIndex];
  const photos = chosenPhotos().filter(fits);
  if (title === "Duplicates") photos.sort((one, other) => one.duplicates - other.duplicates);
  countViews();
  grid.show(photos);
}

export function countViews() {
  const photos = chosenPhotos();
  VIEWS.forEach(([title, fits], place) => {
    viewMenu.options[place].text = `${title} (${number(photos.filter(fits).length)})`;
  });
}

function listen(menu) {
  let byPointer = false;
  menu.addEventListener("pointerdown", () => (byPointer = true));
  menu.addEventListener("keydown", () => (byPointer = false));
  menu.addEventListener("change", () => {
    apply();
    // Or the next arrow key would change the menu, and not move in the grid.
    if (byPointer) byId("grid").focus({ preventScroll: true });
  });
}

export function start() {
  viewMenu.append(...VIEWS.map(() => new Option()));
  viewMenu.selectedIndex = listed.some(VIEWS[0][1]) ? 0 : VIEWS.length - 1;
  folderMenu.append(new Option("All folders"));
  for (const folder of folders) folderMenu.append(new Option(folder || "(the top folder)"));
  folderMenu.hidden = folders.length < 2;
  listen(viewMenu);
  listen(folderMenu);

  const together = byId("sightings");
  together.hidden = ![...sightings.values()].some((photos) => photos.length > 1);
  together.control.checked = !isAudit; // an audit's group may be a whole site
  together.control.addEventListener("change", grid.redraw);
  apply();
}
