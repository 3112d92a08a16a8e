// Shows the whole frame of the photo at the cursor, over the grid. All keys work as they do there.

import { picture, refresh, similar } from "./card.js";
import { byId, element } from "./dom.js";
import * as grid from "./grid.js";

const viewer = byId("viewer");
let drawn = null;

export const isOpen = () => !viewer.hidden;

export function toggle() {
  viewer.hidden = isOpen();
  grid.moveTo(grid.isInView(grid.cursor) ? grid.cursor : grid.firstInView());
}

function draw() {
  const photo = grid.current();
  if (!photo) viewer.hidden = true;
  const button = document.querySelector("[data-action=toggleViewer]");
  button.firstChild.textContent = isOpen() ? "Back to grid " : "Whole frame ";
  if (!isOpen()) return;
  if (photo !== drawn) {
    const frame = picture(photo, "-whole");
    frame.className = "picture";
    const beside = element(
      "div",
      {},
      element("p", { className: "note" }, [photo.path, photo.day].filter(Boolean).join(", ")),
      element("div", { className: "words" }),
      photo.similar.length && element("h3", {}, "Labelled photos that are like it"),
      similar(photo),
    );
    viewer.replaceChildren(frame, beside);
    drawn = photo;
  }
  refresh(viewer, photo);
}

grid.events.addEventListener("change", draw);
const footer = document.querySelector("footer");
new ResizeObserver(() => {
  viewer.style.setProperty("--footer-height", `${footer.offsetHeight}px`);
}).observe(footer);
