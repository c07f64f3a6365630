// The tagging page. User text reaches the DOM only through `textContent` and attribute values.

const SUGGESTION_COUNT = 8;
const MAX_SHOWN_TAGS = 1000;

const getElement = (id) => document.getElementById(id);
const form = getElement("photo");
const tagInput = getElement("tag-input");
const listbox = getElement("suggestions");

let photo = createPhoto();
let suggestions = [];
let activeIndex = -1;
let pendingQuery = new AbortController();

// `tags` has {label, tag}; `tag` is set if the user chose a suggestion.
function createPhoto() {
  const id = `page-${crypto.getRandomValues(new BigUint64Array(1))[0].toString(36)}`;
  return { id, tags: [], shownTags: new Set() };
}

function createElement(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

function createButton(text, ariaLabel, onclick) {
  return createElement("button", { type: "button", ariaLabel, onclick }, text);
}

async function sendRequest(method, path, body, signal) {
  const headers = { Authorization: `Bearer ${getElement("token").value}`, "Content-Type": "application/json" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  if (response.status === 401) {
    getElement("token-field").hidden = false;
    throw new Error("Enter the server's token: TAGSPARK_TOKEN, or the one in the URL that it printed.");
  }
  if (response.status === 204) return null;
  const reply = await response.json().catch(() => null);
  if (!response.ok || !reply) throw new Error(reply?.detail ?? `The server answered ${response.status}.`);
  return reply;
}

function showError(message) {
  getElement("error").textContent = message;
}

function getUser() {
  return getElement("user").value.trim();
}

function getPhotoFields() {
  const getNumber = (id) => (getElement(id).value === "" ? null : getElement(id).valueAsNumber);
  return {
    tags: photo.tags.map(({ label }) => label),
    title: getElement("title").value,
    taken_at: getElement("taken-at").value || null,
    posted_at: new Date().toISOString(),
    latitude: getNumber("latitude"),
    longitude: getNumber("longitude"),
  };
}

function setActiveIndex(index) {
  activeIndex = index;
  [...listbox.children].forEach((option, each) => (option.ariaSelected = each === index));
  if (index < 0) return tagInput.removeAttribute("aria-activedescendant");
  tagInput.setAttribute("aria-activedescendant", listbox.children[index].id);
  listbox.children[index].scrollIntoView({ block: "nearest" });
}

function renderSuggestions(newSuggestions) {
  suggestions = newSuggestions;
  const options = suggestions.map((suggestion, index) =>
    createElement(
      "li",
      { id: `option-${index}`, role: "option", onclick: () => acceptSuggestion(suggestion) },
      createElement("bdi", {}, suggestion.label),
      createElement("span", { className: "muted" }, suggestion.reason),
      createElement("span", { className: "muted" }, suggestion.score.toFixed(2)),
    ),
  );
  listbox.replaceChildren(...options);
  listbox.hidden = options.length === 0;
  tagInput.ariaExpanded = !listbox.hidden;
  setActiveIndex(-1);
}

function closeSuggestions() {
  pendingQuery.abort();
  renderSuggestions([]);
}

// The list is emptied first, so it never shows the reply to an earlier state of the form.
async function updateSuggestions() {
  closeSuggestions();
  const { signal } = (pendingQuery = new AbortController());
  const fields = getPhotoFields();
  if (fields.latitude === null || fields.longitude === null) fields.latitude = fields.longitude = null;
  const query = { user: getUser() || null, prefix: tagInput.value, top: SUGGESTION_COUNT, explain: true };
  try {
    const reply = await sendRequest("POST", "v1/suggest", { ...fields, ...query }, signal);
    if (signal.aborted) return;
    renderSuggestions(reply.suggestions);
    for (const { tag } of reply.suggestions) photo.shownTags.add(tag);
    getElement("model").textContent = `tagspark · model ${reply.model}`;
    showError("");
  } catch (error) {
    if (!signal.aborted) showError(error.message);
  }
}

function setTags(tags, inputText = tagInput.value) {
  photo.tags = tags;
  const chips = tags.map((entry) => {
    const removeTag = () => {
      setTags(photo.tags.filter((other) => other !== entry));
      tagInput.focus();
    };
    const button = createButton("×", `Remove ${entry.label}`, removeTag);
    return createElement("li", {}, createElement("bdi", {}, entry.label), button);
  });
  getElement("chips").replaceChildren(...chips);
  if (tagInput.value !== inputText) tagInput.value = inputText;
  updateSuggestions();
}

function addTags(entries, inputText = "") {
  const tags = [...photo.tags];
  for (const { label, tag } of entries) {
    const isDuplicate = tags.some((other) => other.label.toLowerCase() === label.trim().toLowerCase());
    if (label.trim() && !isDuplicate) tags.push({ label: label.trim(), tag });
  }
  setTags(tags, inputText);
}

function acceptSuggestion(suggestion) {
  addTags([suggestion]);
  tagInput.focus();
}

function renderSavedPhoto(user, path, { title, tags }) {
  const deletePhoto = async () => {
    try {
      await sendRequest("DELETE", path);
    } catch (error) {
      return showError(`Not deleted: ${error.message}`);
    }
    item.remove();
    getElement("status").textContent = "Deleted.";
    tagInput.focus();
    updateSuggestions();
  };
  const item = createElement(
    "li",
    {},
    createElement("bdi", {}, title || "Untitled"),
    createElement("span", { className: "muted" }, `${user}: ${tags.join(", ")}`),
    createButton("Delete", `Delete ${title || "Untitled"}`, deletePhoto),
  );
  getElement("saved").prepend(item);
  getElement("saved-section").hidden = false;
  const knownUsers = getElement("users");
  if (![...knownUsers.options].some(({ value }) => value === user)) knownUsers.append(new Option(user, user));
}

async function savePhoto() {
  if (tagInput.value) addTags([{ label: tagInput.value }]);
  closeSuggestions(); // a pending reply would clear the error
  const [user, fields] = [getUser(), getPhotoFields()];
  if (!user || fields.tags.length === 0) return showError("To save a photo, enter a user and a tag.");
  if (!form.reportValidity()) return;
  const path = `v1/users/${encodeURIComponent(user)}/photos/${photo.id}`;
  const accepted_tags = photo.tags.flatMap(({ tag }) => tag ?? []);
  const shown_tags = [...new Set([...accepted_tags, ...photo.shownTags])].slice(0, MAX_SHOWN_TAGS);
  form.inert = true; // an edit during the request would be lost
  try {
    await sendRequest("PUT", path, { ...fields, shown_tags, accepted_tags });
    renderSavedPhoto(user, path, fields);
    getElement("status").textContent = "Saved. The next photo keeps the user, time and location.";
    getElement("title").value = "";
    photo = createPhoto();
    setTags([]);
  } catch (error) {
    showError(`Not saved: ${error.message}`);
  }
  form.inert = false;
  (photo.tags.length ? tagInput : getElement("title")).focus();
}

tagInput.addEventListener("keydown", (event) => {
  if (event.isComposing || event.ctrlKey || event.metaKey) return;
  if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    const count = suggestions.length;
    if (count === 0) updateSuggestions();
    else if (event.key === "ArrowDown") setActiveIndex((activeIndex + 1) % count);
    else setActiveIndex(activeIndex <= 0 ? count - 1 : activeIndex - 1);
  } else if (event.key === "Enter") addTags([suggestions[activeIndex] ?? { label: tagInput.value }]);
  else if (event.key === "Escape") closeSuggestions();
  else if (event.key === "Backspace" && !tagInput.value && !event.repeat) setTags(photo.tags.slice(0, -1));
  else return setActiveIndex(-1);
  event.preventDefault();
});

form.addEventListener("input", (event) => {
  sessionStorage.setItem("token", getElement("token").value);
  const labels = tagInput.value.split(",");
  if (labels.length === 1 || event.isComposing) return updateSuggestions();
  const remainder = labels.pop().trimStart();
  addTags(labels.map((label) => ({ label })), remainder);
});
form.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !form.inert) savePhoto();
});
getElement("save").addEventListener("click", savePhoto);

// A browser never sends a URL's fragment. Move the token from there, so that a copied URL lacks it.
function loadToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) sessionStorage.setItem("token", token);
  history.replaceState(null, "", location.pathname);
  getElement("token").value = sessionStorage.getItem("token") ?? "";
  updateSuggestions();
}

addEventListener("hashchange", loadToken);
loadToken();
