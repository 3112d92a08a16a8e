// Charts the sightings by class, by folder and by day, as they stand with the decisions so far.

import { groupedBy, levels, listed, sightings } from "./data.js";
import { afterMerges, outcome } from "./decisions.js";
import { byId, element, number } from "./dom.js";
import { isInFolder, onlyClass, onlyFolder } from "./filters.js";
import { isEmpty, keyOf, nameOf, startsWith } from "./names.js";

const KINDS = ["person", "model", "undecided"];
const DAY = 86_400_000; // milliseconds
const MOST_DAYS = 1500; // beyond that, a camera's clock was wrong, and only days with photos show

// A sighting counts once for each class in it. Its empty and undecided frames count only if
// it has no others, and the model's answer only if no person has named what is there.
function seenIn(photos) {
  const kept = photos.map(outcome).filter(({ leftOut }) => !leftOut);
  const named = kept.filter(({ by }) => by);
  const seen = named.filter(({ names }) => !isEmpty(names));
  const byPerson = seen.filter(({ by }) => by === "person");
  const undecided = kept.filter(({ by }) => !by);
  const telling = [byPerson, seen, undecided, named].find((some) => some.length) ?? [];
  const days = photos.map((photo) => photo.day).filter(Boolean);
  const distinct = new Map(telling.map((each) => [keyOf(each.names), each]));
  return [...distinct.values()].map(({ names, by }) => ({
    names,
    kind: by || "undecided",
    looksEmpty: photos.every((photo) => photo.looksEmpty),
    folder: photos[0].folder,
    day: days.sort()[0],
  }));
}

function classLabel({ names, looksEmpty }) {
  if (!names.length) return looksEmpty ? "(looks empty)" : "(undecided)";
  const isCoarse = names.length < levels.length;
  return isCoarse ? `${nameOf(names)} (${levels[names.length - 1]} only)` : nameOf(names);
}

function tally(found, labelOf) {
  const counts = new Map();
  for (const each of found) {
    const label = labelOf(each);
    if (!counts.has(label)) counts.set(label, { person: 0, model: 0, undecided: 0, all: 0 });
    counts.get(label)[each.kind] += 1;
    counts.get(label).all += 1;
  }
  return counts;
}

const mostOf = (counts) => Math.max(...[...counts.values()].map(({ all }) => all));

function stack(className, side, label, count, most) {
  const parts = KINDS.filter((kind) => count[kind]).map((kind) => {
    const part = element("div", { className: kind });
    part.style[side] = `${(100 * count[kind]) / most}%`;
    return part;
  });
  const amounts = KINDS.map((kind) => `${number(count[kind] ?? 0)} ${kind}`).join(", ");
  return element("div", { className, title: `${label}: ${amounts}` }, ...parts);
}

function bars(title, counts) {
  const most = mostOf(counts);
  const isLast = ({ all, undecided }) => Number(all === undecided);
  const rows = [...counts].sort(([, a], [, b]) => isLast(a) - isLast(b) || b.all - a.all);
  const chart = element("div", { className: "bars" });
  for (const [label, count] of rows) {
    const total = element("span", { className: "number" }, number(count.all));
    chart.append(element("span", {}, label), stack("bar", "width", label, count, most), total);
  }
  return [element("h3", {}, title), chart];
}

function columns(counts) {
  let days = [...counts.keys()].sort();
  const span = (Date.parse(days.at(-1)) - Date.parse(days[0])) / DAY + 1;
  if (span <= MOST_DAYS) {
    const first = Date.parse(days[0]);
    days = Array.from({ length: span }, (_, n) => new Date(first + n * DAY).toJSON().slice(0, 10));
  }
  const most = mostOf(counts);
  const stacks = days.map((day) => stack("day", "height", day, counts.get(day) ?? {}, most));
  const ends = [...new Set([days[0], days.at(-1)])].map((day) => element("span", {}, day));
  return [
    element("h3", {}, `By day, up to ${number(most)}`),
    element("div", { className: "days" }, ...stacks),
    element("div", { className: "ends" }, ...ends),
  ];
}

export function showCounts() {
  const alone = listed.filter((photo) => !photo.sighting);
  const byFile = groupedBy(alone, (photo) => `${photo.folder}/${photo.path}`); // it may have boxes
  const found = [...sightings.values(), ...byFile.values()]
    .filter((photos) => isInFolder(photos[0]))
    .flatMap(seenIn)
    .filter(({ names }) => startsWith(names, afterMerges(onlyClass)));
  const byClass = tally(found, classLabel);
  const byFolder = tally(found, ({ folder }) => folder || "(the top folder)");
  const dated = found.filter(({ day }) => day);
  byId("charts").replaceChildren(
    ...bars("By class", byClass),
    ...(byFolder.size > 1 ? bars("By folder", byFolder) : []),
    ...(dated.length ? columns(tally(dated, ({ day }) => day)) : []),
  );
  const title = [
    sightings.size ? "Sightings" : "Photos",
    onlyClass.length && `of ${nameOf(afterMerges(onlyClass))}`,
    onlyFolder() && `in ${onlyFolder()}`,
  ];
  byId("counts").querySelector("h2").textContent = title.filter(Boolean).join(" ");
  byId("counts").showModal();
}
