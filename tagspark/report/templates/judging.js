"use strict";

const getElement = (id) => document.getElementById(id);
const { judge, questions } = JSON.parse(getElement("study").textContent);
const entries = questions.flatMap(({ items }, question) => items.map(([item], row) => ({ item, question, row })));

// One storage key per item, so that two open tabs cannot overwrite each other's answers.
const getStorageKey = (item) => `tagspark/${judge}/${item}`;
const positionKey = getStorageKey(`position/${entries[0].item}`);
const answers = new Map();
// The index of the entry that the keys answer; entries.length after the last. A click does not change the photo,
// so the entry may belong to another than `shownQuestion`.
let cursor = 0;
let shownQuestion = null;

const getRow = (index) => (entries[index]?.question === shownQuestion ? getElement("items").children[entries[index].row] : null);

function withStorage(action) {
  try {
    action(localStorage);
  } catch {
    getElement("warning").hidden = false;
  }
}

function restoreAnswers() {
  withStorage((storage) => {
    for (const { item } of entries) cacheAnswer(item, storage.getItem(getStorageKey(item)));
  });
}

function cacheAnswer(item, value) {
  if (value) answers.set(item, value);
  else answers.delete(item);
}

function setAnswer(index, value) {
  const { item } = entries[index];
  cacheAnswer(item, value);
  withStorage((storage) => (value ? storage.setItem(getStorageKey(item), value) : storage.removeItem(getStorageKey(item))));
}

// Return the first unanswered index from `start`, or `fallback` if there is none.
function findUnanswered(start, fallback = entries.length) {
  const found = entries.findIndex(({ item }, index) => index >= start && !answers.has(item));
  return found < 0 ? fallback : found;
}

function setCursor(index) {
  cursor = index;
  withStorage((storage) => storage.setItem(positionKey, entries[cursor]?.item ?? ""));
  renderState();
}

function focusCursor() {
  getRow(cursor)?.focus({ preventScroll: true });
}

// Show the entry at `index`, with its photo, and focus it.
function moveCursor(index) {
  const { question, row } = entries[Math.min(index, entries.length - 1)];
  if (question !== shownQuestion) renderQuestion(question, Math.min(index, entries.length - 1) - row);
  setCursor(index);
  focusCursor();
  getRow(cursor)?.scrollIntoView({ block: "nearest" });
}

function moveQuestion(step) {
  const first = entries.findIndex(({ question }) => question === shownQuestion + step);
  if (first >= 0) moveCursor(first);
}

// Answer the cursor's row only if it has the focus and is visible; otherwise reveal it.
function answerByKey(value) {
  const row = getRow(cursor);
  const { x, y, width, height } = row?.getBoundingClientRect() ?? {};
  if (row?.contains(document.activeElement) && row.contains(document.elementFromPoint(x + width / 2, y + height / 2))) {
    setAnswer(cursor, value);
    moveCursor(value ? findUnanswered(cursor + 1) : cursor);
  } else {
    moveCursor(cursor < entries.length ? cursor : findUnanswered(0));
  }
}

// Nothing scrolls, so the second click of a double click hits the same button.
function answerByClick(index, value) {
  setAnswer(index, value);
  setCursor(value ? findUnanswered(index + 1) : index);
  focusCursor();
}

function renderQuestion(question, firstIndex) {
  const { input_tags: inputTags, url, items } = questions[question];
  shownQuestion = question;
  getElement("photo").hidden = !url;
  getElement("no-photo").hidden = Boolean(url);
  if (url) getElement("photo").href = url;
  const tagElements = inputTags.map((tag) => Object.assign(document.createElement("bdi"), { className: "tag input", textContent: tag }));
  getElement("input-tags").replaceChildren(...(tagElements.length ? tagElements : ["nothing"]));
  getElement("items").replaceChildren(...items.map(([, tag], index) => {
    const row = getElement("item").content.firstElementChild.cloneNode(true);
    row.querySelector("bdi").textContent = tag;
    row.addEventListener("focusin", () => setCursor(firstIndex + index));
    row.addEventListener("click", ({ target }) => target.matches("button") && answerByClick(firstIndex + index, target.value));
    return row;
  }));
}

function renderState() {
  questions[shownQuestion].items.forEach(([item], index) => {
    const row = getElement("items").children[index];
    row.classList.toggle("current", row === getRow(cursor));
    row.querySelector(".clear").disabled = !answers.has(item);
    for (const button of row.querySelectorAll("[value]")) {
      button.setAttribute("aria-pressed", answers.get(item) === button.value);
    }
  });
  getElement("position").textContent = `Photo ${shownQuestion + 1} of ${questions.length}`;
  getElement("previous").disabled = shownQuestion === 0;
  getElement("next").disabled = shownQuestion === questions.length - 1;
  getElement("count").textContent = `${answers.size} of ${entries.length} answered`;
  Object.assign(getElement("progress"), { max: entries.length, value: answers.size });
  getElement("done").hidden = answers.size < entries.length;
}

// Judges' names and item ids are alphanumeric, so no field needs quoting.
function saveAnswers() {
  const rows = entries.map(({ item }) => [judge, item, answers.get(item) ?? ""]);
  const text = [["judge", "item", "relevant"], ...rows].map((row) => `${row.join(",")}\r\n`).join("");
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: `judgements-${judge}.csv` }).click();
}

const keyBindings = {
  y: () => answerByKey("yes"),
  n: () => answerByKey("no"),
  u: () => answerByKey(null),
  g: () => moveCursor(findUnanswered(cursor + 1, findUnanswered(0, cursor))),
  o: () => getElement("photo").hidden || getElement("photo").click(),
  s: saveAnswers,
  arrowup: () => moveCursor(Math.max(cursor - 1, 0)),
  arrowdown: () => moveCursor(Math.min(cursor + 1, entries.length - 1)),
  arrowleft: () => moveQuestion(-1),
  arrowright: () => moveQuestion(1),
};

document.addEventListener("keydown", (event) => {
  // On a layout without Latin letters, use the key's position on a US keyboard.
  const key = /^[ -~]+$/.test(event.key) && !["Dead", "Process"].includes(event.key) ? event.key : event.code.replace("Key", "");
  const action = keyBindings[key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  // Key repeat may navigate, but must not answer items that the judge has not seen.
  if (!event.repeat || event.key.startsWith("Arrow")) action();
});
window.addEventListener("storage", () => { restoreAnswers(); renderState(); });
getElement("previous").addEventListener("click", () => moveQuestion(-1));
getElement("next").addEventListener("click", () => moveQuestion(1));
getElement("save").addEventListener("click", saveAnswers);
for (const id of ["save", "photo"]) getElement(id).addEventListener("click", focusCursor);

let storedIndex = -1;
withStorage((storage) => {
  const storedItem = storage.getItem(positionKey);
  storedIndex = entries.findIndex(({ item }) => item === storedItem);
});
restoreAnswers();
history.scrollRestoration = "manual";
moveCursor(storedIndex < 0 ? findUnanswered(0) : storedIndex);
