// Fills the decisions into a table. Its cells are spelt as in the file, and all others stay so.

import { photos } from "./data.js";
import { outcome } from "./decisions.js";

// A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
const FORMULA = /^'*[=+\-@\t\r]/;

function spelt(text, separator) {
  const guarded = FORMULA.test(text) ? `'${text}` : text;
  const needsQuotes = /["\r\n]/.test(guarded) || guarded.includes(separator);
  return needsQuotes ? `"${guarded.replaceAll('"', '""')}"` : guarded;
}

// Gives the new cells of one row, by column. label_tables.py says what each `state` means.
function newCells(table, photo, state, guessStatuses) {
  const { names, by, leftOut, isDecidedHere } = outcome(photo);
  const cells = new Map();
  const write = (lineage, decider, from = 0) => {
    table.levels.forEach((column, depth) => {
      if (depth >= from) cells.set(column, lineage[depth] ?? "");
    });
    cells.set(table.decidedBy, decider);
  };

  if (leftOut || photo.leftOut) cells.set(table.leftOut, leftOut);
  if (state === "labelled") {
    const from = table.levels.findIndex((_, depth) => names[depth] !== photo.label[depth]);
    if (from >= 0) write(names, "person", from);
    else if (isDecidedHere) cells.set(table.decidedBy, "person");
  } else if (by === "person" && !leftOut) {
    // This may be from an earlier review, whose table the run was trained on.
    write(names, "person");
    for (const column of guessStatuses) cells.set(column, "validated");
  } else if (state !== "guessed") {
    if (by === "model") write(names, "model");
    else if (isDecidedHere) write([], "person");
    else if (state === "predicted") write([], "");
  }
  return cells;
}

// Gives the table's text, and whether the person has changed anything in it.
export function filled(table) {
  const rows = [...table.rows];
  let isChanged = false;
  for (const [place, number, state, guessStatuses] of table.entries) {
    const cells = newCells(table, photos[number], state, guessStatuses);
    if (cells.size) rows[place] = [...rows[place]];
    for (const [column, text] of cells) rows[place][column] = spelt(text, table.separator);
    isChanged ||= cells.get(table.decidedBy) === "person";
  }
  const text = rows.map((cells) => cells.join(table.separator) + table.lineEnd).join("");
  return { text, isChanged };
}
