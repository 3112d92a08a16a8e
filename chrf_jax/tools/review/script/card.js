// Draws a photo with its state, the model's guesses and the most like labelled photos.

import { calibrated, isAudit, photos, sightings } from "./data.js";
import { afterMerges, outcome } from "./decisions.js";
import { breakable, element } from "./dom.js";
import { isSame, nameOf, withoutRepeats } from "./names.js";

export function picture(photo, suffix = "") {
  const src = `pictures/${photo.number}${suffix}.jpg`;
  return element("img", { src, alt: photo.path, title: photo.path, decoding: "async" });
}

export function card(photo) {
  const subject = picture(photo);
  subject.className = "picture";
  const tick = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: "Select" });
  const made = element("article", { className: "card" }, subject, tick, tags(photo));
  made.append(element("div", { className: "words" }), similar(photo));
  made.dataset.number = photo.number;
  return made;
}

// Only the words change, so that no picture flickers.
export function refresh(made, photo) {
  const { isDecidedHere, leftOut } = outcome(photo);
  made.classList.toggle("decided", isDecidedHere);
  made.classList.toggle("left-out", Boolean(leftOut));
  made.querySelector(".words").replaceChildren(state(photo), guesses(photo));
  made.querySelectorAll("figcaption").forEach((caption, place) => {
    const { names } = outcome(photos[photo.similar[place]]);
    caption.replaceChildren(...breakable(nameOf(names)));
    caption.title = nameOf(names);
  });
}

export function similar(photo) {
  const figures = photo.similar.map((number) => {
    const other = picture(photos[number]);
    other.title = "A labelled photo that is like this one";
    return element("figure", {}, other, element("figcaption"));
  });
  return element("div", { className: "similar", hidden: !figures.length }, ...figures);
}

function tags(photo) {
  const together = sightings.get(photo.sighting) ?? [];
  const texts = [
    together.length > 1 && `sighting, ${together.indexOf(photo) + 1} of ${together.length}`,
    photo.duplicates && `duplicates, set ${photo.duplicates}`,
    photo.split === "test" && "test photo",
  ];
  const spans = texts.filter(Boolean).map((text) => element("span", {}, text));
  return element("div", { className: "tags" }, ...spans);
}

function state(photo) {
  const [kind, text] = stateInWords(photo);
  return element("p", { className: `state ${kind}`, title: text }, text);
}

function stateInWords(photo) {
  const { names, by, leftOut, isDecidedHere } = outcome(photo);
  if (leftOut) return ["person", leftOut === "duplicate" ? "Dropped as a duplicate" : "Left out"];
  if (isDecidedHere) return ["person", `✓ ${nameOf(names)}`];
  if (by === "person") {
    const isInDoubt = isAudit && !isSame(names, afterMerges(photo.suggestion));
    if (!isInDoubt) return ["", `Label: ${nameOf(names)}`];
    if (photo.likelyWrong) return ["wrong", `Label likely wrong: ${nameOf(names)}`];
    return ["doubt", `Label in doubt: ${nameOf(names)}`];
  }
  if (photo.looksEmpty) return ["", "Looks empty"];
  if (photo.unknown) return ["doubt", "Unknown: perhaps a new class"];
  if (by === "model") {
    return photo.doubtful ? ["doubt", `Sure only of ${nameOf(names)}`] : ["", "The model is sure"];
  }
  return ["doubt", "The model is in doubt"];
}

function inFigures(sureness) {
  if (sureness === null) return "";
  return calibrated ? `${Math.round(100 * sureness)}%` : sureness.toFixed(2);
}

function guesses(photo) {
  const buttons = photo.guesses.map((guess, place) => {
    const names = afterMerges(guess.names);
    const title = withoutRepeats(names).join(" › ");
    const button = element(
      "button",
      { tabIndex: -1, title },
      element("kbd", {}, String(place + 1)),
      element("span", { className: "name" }, ...breakable(nameOf(names))),
      element("span", { className: "sureness" }, inFigures(guess.sureness)),
    );
    button.classList.toggle("suggested", isSame(guess.names, photo.suggestion));
    button.dataset.guess = place;
    return button;
  });
  return element("div", { className: "guesses" }, ...buttons);
}
