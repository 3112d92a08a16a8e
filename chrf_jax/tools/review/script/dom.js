// Finds and makes elements. Text goes in only as text, so a name can never become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// Lets a line break after each underscore, as it would at a space.
export const breakable = (text) => text.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]);

export const number = (count) => count.toLocaleString("en");

export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function notify(text) {
  byId("notice").textContent = text;
}
