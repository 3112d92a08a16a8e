// Keeps values over a reload. A browser may refuse, as in a private window or with a full disk.

export let remembers = true;

export function recall(name) {
  try {
    return JSON.parse(localStorage.getItem(name));
  } catch {
    remembers = false;
    return null;
  }
}

export function remember(name, value) {
  try {
    localStorage.setItem(name, JSON.stringify(value));
    remembers = true;
  } catch {
    remembers = false;
  }
}
