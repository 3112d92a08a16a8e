// The questions that ask for a class. Each gives a lineage, or nothing if it is cancelled.

import { levels } from "./data.js";
import { currentClasses } from "./decisions.js";
import { completed, isEmpty, isSame, keyOf, nameOf, withoutRepeats } from "./names.js";
import { pick } from "./picker.js";

// Lists the classes that fit, those of `first` on top. One that ends early is listed once.
function choices(fits, first = []) {
  const all = currentClasses();
  const keys = new Set(all.map(keyOf));
  const endsEarly = (names) => keys.has(keyOf([...names, names.at(-1)]));
  const sorted = all.sort((one, other) => other.length - one.length);
  const distinct = new Map([...first, ...sorted].map((names) => [keyOf(names), names]));
  return [...distinct.values()]
    .filter((names) => names.length && !endsEarly(names) && fits(names))
    .map((names) => {
      const above = withoutRepeats(names).slice(0, -1).join(" › ");
      const level = names.length < levels.length && levels[names.length - 1];
      return { names, text: names.at(-1), detail: [level, above].filter(Boolean).join(" in ") };
    });
}

export async function askForName(question, likeliest) {
  const asNew = (typed) => ({ text: `Add “${typed}” as a new class`, typed });
  const choice = await pick(question, choices(Boolean, likeliest), asNew);
  return choice?.typed ? askForPlace([choice.typed]) : choice?.names;
}

// Asks for the names above some new ones, since training needs a new class's whole lineage.
async function askForPlace(added) {
  const room = levels.length - added.length;
  if (!room) return added;
  const onTop = { text: "In none of these", detail: "it stands by itself", names: [] };
  const parents = choices((names) => names.length <= room);
  const asNew = (typed) => ({ text: `Add “${typed}” as a new ${levels[room - 1]}`, typed });
  const choice = await pick(`Where does ${added[0]} belong?`, [onTop, ...parents], asNew);
  if (choice?.typed) return askForPlace([choice.typed, ...added]);
  return choice && completed([...choice.names, ...added]);
}

export async function askForFilter() {
  const all = { text: "All classes", names: [] };
  return (await pick("Show only which class?", [all, ...choices(Boolean)]))?.names;
}

export async function askForMerge(likeliest) {
  const from = await pick("Merge: which name should go?", choices(Boolean, likeliest));
  if (!from) return null;
  const isPeer = (names) => names.length === from.names.length && !isSame(names, from.names);
  const asNew = (typed) => ({
    text: `Spell it “${typed}”`,
    names: from.names.map((name) => (name === from.text ? typed : name)),
  });
  const into = await pick(`Merge ${nameOf(from.names)} into which name?`, choices(isPeer), asNew);
  return into && { merge: from.names, into: into.names };
}

export function emptyClass() {
  const known = currentClasses().find((names) => names.length === levels.length && isEmpty(names));
  return known ?? completed(["empty"]);
}
