"use strict";

const byId = (id) => document.getElementById(id);
const game = JSON.parse(byId("game").textContent);
const store = `chrf-game-${game.key}`;
const clicks = game.looks === "clicks";
const photo = byId("photo");
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const DOUBLE_PRESS = 500; // milliseconds

// A showing is a stretch of time in which a question was on the screen, and its photo stood still.
const newPlayer = () => ({ player: `p${Math.random().toString(36).slice(2, 10)}`, answers: [], showings: [] });
let state = newPlayer();
let showing = null;
let ring = null;
let lastDigitTime = -Infinity;

const question = () => game.questions[state.answers.length];
const size = () => game.photos[question().photo].size;
const radius = () => game.spot * Math.max(...size());
const fileName = () => `game-${state.player}.csv`;

// As in CUB's 019.Gray_Catbird, unless that would make two choices look alike.
function readable(name) {
  const plain = (text) => text.replace(/^\d{3}\.(?=\D)/, "").replaceAll("_", " ");
  return question().choices.filter((other) => plain(other) === plain(name)).length > 1 ? name : plain(name);
}

function withStorage(action) {
  try {
    action();
  } catch {
    byId("kept").textContent = "This browser will not remember your answers, so save before you leave.";
  }
}

const remember = () => withStorage(() => localStorage.setItem(store, JSON.stringify(state)));

function recall() {
  showing = null;
  withStorage(() => (state = JSON.parse(localStorage.getItem(store)) ?? state));
  // Whoever left without an answer has no game to come back to.
  if (!state.answers.length) state = newPlayer();
  rest();
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

// The photo's left, top, width and height, and the deviation of a look, in the units of x and y.
function place() {
  if (clicks) return [0, 0, ...size(), radius() / 2];
  const { a: scale, e: left, f: top } = photo.getScreenCTM();
  const box = [left, top, ...size().map((side) => side * scale), innerHeight / 24];
  return box.map((length) => length * devicePixelRatio);
}

function ask() {
  const { asksFor, choices } = question();
  const [width, height] = size();
  byId("question").hidden = false;
  byId("rest").hidden = true;
  byId("asked").textContent = `Name it: ${asksFor} (${state.answers.length + 1} of ${game.questions.length})`;
  set(photo, { viewBox: `0 0 ${width} ${height}` });
  for (const image of photo.querySelectorAll("image")) {
    set(image, { href: game.photos[question().photo].source, width, height });
  }
  set(byId("strength"), { stdDeviation: game.blur * Math.max(width, height) });
  set(byId("frame"), { width, height });
  for (const id of ["spot", "ring"]) set(byId(id), { r: 0 });
  byId("choices").replaceChildren(...choices.map(choiceButton));
  ring = [width / 2, height / 2];
  photo.focus();
  begin();
}

function choiceButton(name, index) {
  const button = Object.assign(document.createElement("button"), { textContent: readable(name) });
  set(button, { "aria-keyshortcuts": index + 1 });
  // The second half of a double click would answer the next question.
  button.addEventListener("click", (event) => event.detail < 2 && answer(index));
  return button;
}

function begin() {
  showing = { question: state.answers.length, start: Date.now(), place: place(), points: [] };
}

function end() {
  if (!showing) return;
  state.showings.push({ ...showing, end: Date.now() });
  showing = null;
  remember();
}

function answer(index) {
  const { level } = question();
  state.answers.push(index);
  end();
  if (question()?.level === level) ask();
  else rest();
}

function answerByDigit(index, time) {
  // The second half of a double press would answer the next question.
  if (time - lastDigitTime < DOUBLE_PRESS) return;
  lastDigitTime = time;
  answer(index);
}

function rest() {
  end();
  const done = state.answers.length;
  const hasBegun = state.showings.length > 0;
  const isSaved = state.saved === done;
  byId("question").hidden = true;
  byId("rest").hidden = false;
  byId("progress").textContent = progress(hasBegun, isSaved);
  byId("play").textContent = hasBegun ? "Go on" : "Start";
  byId("play").hidden = !question();
  byId("save").hidden = !done;
  byId("again").hidden = !hasBegun;
  byId(question() ? "play" : "save").focus();
}

function progress(hasBegun, isSaved) {
  const done = state.answers.length;
  const right = state.answers.filter((index, n) => game.questions[n].choices[index] === game.questions[n].label);
  const sentences = question()
    ? [`${done} of ${game.questions.length} answered. The next questions ask for the ${question().asksFor}.`]
    : [`Finished: ${right.length} of ${done} are right.`];
  if (isSaved) sentences.push(`Saved as ${fileName()}, in this browser's downloads.`);
  else if (!question()) sentences.push("Now save the answers.");
  if (hasBegun && question()) sentences.push("If this is somebody else's game, choose Next player.");
  return sentences.join(" ");
}

// In a game of clicks, Space on a choice sharpens too. Enter is what chooses it.
const sharpens = ({ key, target }) => clicks && showing && key === " " && target !== byId("pause");

function sharpen([x, y]) {
  if (!clicks || x < 0 || y < 0 || x >= size()[0] || y >= size()[1]) return;
  ring = [x, y];
  showing.points.push(ring);
  set(byId("spot"), { cx: x, cy: y, r: radius() });
  set(byId("ring"), { r: 0 });
}

function moveRing(step) {
  ring = ring.map((at, axis) => Math.min(Math.max(at + (step[axis] * radius()) / 2, 0), size()[axis] - 1));
  set(byId("ring"), { cx: ring[0], cy: ring[1], r: radius() });
}

function save() {
  const rounded = (number) => +number.toFixed(2);
  const lines = state.answers.flatMap((index, n) => {
    const { cells, answers } = game.questions[n];
    const showings = state.showings.filter((each) => each.question === n);
    const seconds = showings.reduce((sum, each) => sum + each.end - each.start, 0) / 1000;
    return showings.flatMap(({ start, end, place, points }) => {
      const times = [start, end].map((time) => new Date(time).toISOString());
      const row = [cells, answers[index], state.player, game.looks, rounded(seconds), times, place.map(rounded)];
      if (!points.length) return [[row, "", "", ""]];
      return points.map((point, click) => [row, point.map(rounded), click + 1]);
    });
  });
  const link = document.createElement("a");
  // The mark at the start tells a spreadsheet that this is UTF-8.
  link.href = URL.createObjectURL(new Blob(["\ufeff", [game.header, ...lines, ""].join("\n")], { type: "text/csv" }));
  link.download = fileName();
  link.click();
  state.saved = state.answers.length;
  remember();
  rest();
}

byId("play").addEventListener("click", async () => {
  try {
    // Only then does the page know where on the screen it is.
    if (!clicks) await document.documentElement.requestFullscreen();
    ask();
  } catch {
    byId("progress").textContent = "This browser cannot fill the screen, which an eye tracker needs.";
  }
});
byId("pause").addEventListener("click", rest);
byId("save").addEventListener("click", save);
byId("again").addEventListener("click", () => {
  if (state.answers.length && !confirm("This clears the answers. Have you saved them?")) return;
  state = newPlayer();
  remember();
  rest();
});
photo.addEventListener("click", ({ clientX, clientY, detail }) => {
  if (detail > 1) return;
  const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(photo.getScreenCTM().inverse());
  sharpen([x, y]);
});
document.addEventListener("keydown", (event) => {
  if (!showing || event.ctrlKey || event.metaKey || event.altKey) return;
  const index = /^[1-9]$/.test(event.key) ? event.key - 1 : Infinity;
  if (clicks && event.key in ARROWS) moveRing(ARROWS[event.key]);
  else if (sharpens(event)) {
    if (!event.repeat) sharpen(ring);
  } else if (!event.repeat && index < question().choices.length) answerByDigit(index, event.timeStamp);
  else return;
  event.preventDefault();
});
// Some browsers press a button when Space comes up, whatever became of its going down.
byId("choices").addEventListener("keyup", (event) => sharpens(event) && event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden && rest());
document.addEventListener("fullscreenchange", () => document.fullscreenElement || rest());
window.addEventListener("pagehide", end);
window.addEventListener("resize", () => {
  if (!showing || clicks) return;
  // The photo has moved on the screen, so a new showing starts.
  end();
  begin();
});
window.addEventListener("storage", ({ key }) => key === store && recall()); // the same page in another tab
recall();
