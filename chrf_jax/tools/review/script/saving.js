// Saves the tables, and gives the commands that train on them.

import { training } from "./data.js";
import { markSaved } from "./decisions.js";
import { byId, element } from "./dom.js";
import { recall, remember } from "./storage.js";
import { filled } from "./tables.js";

const DOWNLOADS = "chrf-review-downloads";

const downloads = byId("downloads");
let saved = new Map(); // by root, the name of its new table
let lastTime = 0;

// A browser renames a download whose name is taken, and the command would then read an older table.
function unusedStem() {
  lastTime = Math.max(Date.now(), lastTime + 1000);
  const local = new Date(lastTime - 60_000 * new Date().getTimezoneOffset());
  const digits = local.toISOString().replace(/\D/g, "");
  return `reviewed-${digits.slice(0, 8)}-${digits.slice(8, 14)}`;
}

function download(name, text) {
  // The mark at the start tells a spreadsheet that this is UTF-8.
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  element("a", { href, download: name }).click();
}

export function save() {
  const all = training.roots.map((root) => ({ root, ...filled(root.table) }));
  const needed = all.filter(({ root, isChanged }) => root.reviewed || isChanged);
  const stem = unusedStem();
  saved = new Map();
  for (const { root, text } of needed.length ? needed : all.slice(0, 1)) {
    const part = needed.length > 1 ? `-${saved.size + 1}` : "";
    saved.set(root, `${stem}${part}${root.table.suffix}`);
    download(saved.get(root), text);
  }
  markSaved();
  explain();
  byId("saving").showModal();
}

function forShell(word) {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

function moveCommand(name, home) {
  const [, tilde, rest] = /^(~\/|)(.*)/.exec(`${downloads.value.replace(/\/+$/, "")}/${name}`);
  const program = home.startsWith("gs://") ? "gcloud storage cp" : "mv";
  return `${program} ${tilde}${forShell(rest)} ${forShell(`${home.replace(/\/$/, "")}/`)}`;
}

function commands() {
  const moves = [];
  const paths = training.roots.map((root) => {
    const name = saved.get(root);
    if (!name) return root.path;
    if (!root.home) return name;
    moves.push(moveCommand(name, root.home));
    return `${root.home.replace(/\/$/, "")}/${name}`;
  });
  const [first] = training.roots;
  const words = [training.command, `--config.data.root=${forShell(paths.join(","))}`];
  if (saved.has(first) && first.flags) words.push(first.flags);
  return [...moves, words.join(" ")].join("\n");
}

function explain() {
  const names = [...saved.values()].join(" and ");
  const knowsPlace = [...saved.keys()].every((root) => root.home);
  byId("what-was-saved").textContent =
    `Your browser has saved ${names}. Its column decided_by says who named each photo, and ` +
    "training reads only the names that a person gave.";
  byId("where-it-goes").textContent = knowsPlace
    ? "Paste this into a terminal. It moves the table to where its paths hold, and trains on it."
    : "This page does not know where the photos lie. Move the table into the folder that holds " +
      "them all, and give this command there.";
  downloads.parentElement.hidden = !knowsPlace;
  byId("command").textContent = commands();
  byId("copy").textContent = "Copy the commands";
}

async function copy() {
  getSelection().selectAllChildren(byId("command"));
  try {
    await navigator.clipboard.writeText(`${commands()}\n`);
    byId("copy").textContent = "Copied";
  } catch {
    byId("copy").textContent = "Now press Ctrl+C";
  }
}

downloads.value = recall(DOWNLOADS) ?? "~/Downloads";
downloads.addEventListener("input", () => {
  remember(DOWNLOADS, downloads.value);
  explain();
});
byId("copy").addEventListener("click", copy);
