// Lineages, and how they are shown. A class that ends early repeats its name down to the last level.

import { classes, levels } from "./data.js";

export const keyOf = (names) => names.join("\n");

export const startsWith = (names, start) => start.every((name, depth) => names[depth] === name);

export const isSame = (one, other) => one.length === other.length && startsWith(one, other);

export const withoutRepeats = (names) => names.filter((name, depth) => name !== names[depth - 1]);

export const completed = (names) => levels.map((_, depth) => names[depth] ?? names.at(-1));

export const isEmpty = (names) => /^(empty|blank)$/i.test(names.at(-1) ?? "");

// Ignores case, accents and whatever stands between words.
export function plain(text) {
  const bare = text.normalize("NFKD").replace(/[\p{M}'’]/gu, "");
  return bare.toLowerCase().replace(/[\s_-]+/g, " ").trim();
}

const namesakes = new Map();
for (const names of classes.map(withoutRepeats)) {
  const lineages = namesakes.get(names.at(-1)) ?? new Set();
  namesakes.set(names.at(-1), lineages.add(keyOf(names)));
}

export function nameOf(names) {
  const hasNamesake = namesakes.get(names.at(-1))?.size > 1;
  return hasNamesake ? withoutRepeats(names).join("/") : names.at(-1);
}
