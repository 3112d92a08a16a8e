// Asks for one of many choices, which a few typed letters narrow down.

import { byId, element } from "./dom.js";
import { plain } from "./names.js";

const MOST_SHOWN = 60;

const dialog = byId("picker");
const input = dialog.querySelector("input");
const list = byId("choices");

let asked = null;
let offered = [];
let place = 0;

// Gives the choice that was taken, or null. A choice has a `text`, and perhaps a `detail`.
// `forOther` makes a choice of typed text that matches none of them exactly.
export function pick(question, choices, forOther = null) {
  byId("question").textContent = question;
  input.value = "";
  dialog.showModal();
  return new Promise((resolve) => {
    const keyed = choices.map((choice) => ({ choice, key: plain(choice.text) }));
    asked = { keyed, forOther, resolve };
    offer();
  });
}

// The lower, the better the name fits. `gr ti` finds Great Tit, and so does `tit`.
function rank(key, typed) {
  if (key === typed) return 0;
  if (key.startsWith(typed)) return 1;
  const words = key.split(" ");
  if (typed.split(" ").every((start) => words.some((word) => word.startsWith(start)))) return 2;
  return key.replaceAll(" ", "").includes(typed.replaceAll(" ", "")) ? 3 : Infinity;
}

function offer() {
  const text = input.value.trim().replace(/\s+/g, " ");
  const typed = plain(text);
  const fitting = asked.keyed
    .map(({ choice, key }) => ({ choice, rank: rank(key, typed) }))
    .filter((each) => each.rank < Infinity)
    .sort((one, other) => one.rank - other.rank);
  offered = fitting.slice(0, MOST_SHOWN).map((each) => each.choice);
  if (typed && asked.forOther && fitting[0]?.rank !== 0) offered.push(asked.forOther(text));

  const items = offered.map((choice, number) => {
    const detail = choice.detail && element("small", {}, choice.detail);
    const item = element("li", { id: `choice-${number}`, role: "option" }, choice.text, detail);
    item.addEventListener("click", (event) => event.detail < 2 && finish(choice));
    return item;
  });
  list.replaceChildren(...items);
  highlight(0);
}

function highlight(wanted) {
  place = Math.max(0, Math.min(wanted, offered.length - 1));
  [...list.children].forEach((item, number) => (item.ariaSelected = number === place));
  list.children[place]?.scrollIntoView({ block: "nearest" });
  input.setAttribute("aria-activedescendant", `choice-${place}`);
}

function finish(choice) {
  dialog.close();
  asked.resolve(choice);
}

input.addEventListener("input", offer);
input.addEventListener("keydown", (event) => {
  if (event.isComposing || !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.key !== "Enter") highlight(place + (event.key === "ArrowDown" ? 1 : -1));
  else if (offered.length && !event.repeat) finish(offered[place]);
});
// This comes a moment late, when the next question may be open already.
dialog.addEventListener("close", () => dialog.open || asked.resolve(null));
