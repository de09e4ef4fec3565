// The viewer's choices. They are kept in the page's URL, so that a link or a reload keeps them.

import { el, find, printable } from "./dom.js";

/** The choices that filter the list of finished requests. */
export const LIST_FILTERS = ["finding", "outcome", "note", "finish", "verdict", "miss", "label", "client", "id"];
/** The menus whose options are fixed in the HTML. */
const FIXED_MENUS = ["window", "sort", "phase"];

export const choices = new URLSearchParams(location.search);

/** @type {(changed: string[]) => void} */
let listener = () => {};

/** @param {typeof listener} callback */
export function onChoice(callback) {
  listener = callback;
}

/** @returns {(HTMLSelectElement | HTMLInputElement)[]} */
function controls() {
  return [...document.querySelectorAll("[data-choice]")].filter(
    (control) => control instanceof HTMLSelectElement || control instanceof HTMLInputElement,
  );
}

/**
 * Makes the URL and the controls agree with the choices.
 * @param {boolean} isStep Whether Back should undo it.
 */
function publish(isStep) {
  history[isStep ? "pushState" : "replaceState"](null, "", choices.size ? `?${choices}` : location.pathname);
  for (const control of controls()) {
    const value = choices.get(control.id) ?? "";
    if (value && control instanceof HTMLSelectElement && ![...control.options].some((option) => option.value === value)) {
      control.add(new Option(printable(value), value));
    }
    if (control.value !== value) control.value = value;
  }
  find("clear", HTMLButtonElement).disabled = !isListFiltered();
  const more = find("more-filters", HTMLDetailsElement);
  more.open ||= controls().some((control) => more.contains(control) && control.value !== "");
}

export function isListFiltered() {
  return LIST_FILTERS.some((name) => choices.has(name));
}

/** @param {Record<string, string>} values An empty value removes its choice. */
export function choose(values) {
  const isSearching = choices.has("id");
  const changed = Object.keys(values).filter((name) => values[name] !== (choices.get(name) ?? ""));
  if (!("limit" in values) && changed.some((name) => name !== "sort")) choices.delete("limit");
  for (const name of changed) {
    if (values[name]) choices.set(name, values[name]);
    else choices.delete(name);
  }
  // Neither each letter of a search nor a longer list is a step.
  publish(changed.some((name) => name !== "limit" && (name !== "id" || !isSearching)));
  if (changed.length) listener(changed);
}

/**
 * Shows the requests behind a count: those in flight if `filter` has a phase, else finished ones.
 * @param {Record<string, string>} filter
 */
export function listRequests(filter) {
  const open = "phase" in filter;
  const cleared = open ? { id: "" } : Object.fromEntries(LIST_FILTERS.map((name) => [name, ""]));
  choose({ ...cleared, ...filter });
  const list = find(open ? "open-list" : "recent-list", HTMLElement);
  list.closest("section")?.scrollIntoView({ block: "start" });
  list.focus({ preventScroll: true });
}

/**
 * A count that opens its requests.
 * @param {Record<string, string>} filter
 * @param {...(Node | string)} children
 */
export function countLink(filter, ...children) {
  const button = el("button", "link", ...children);
  button.title = "List these requests";
  button.onclick = () => listRequests(filter);
  return button;
}

/**
 * Sets a menu's options. The chosen value is always among them.
 * @param {string} id
 * @param {string} all The words for no choice.
 * @param {string[]} values
 * @param {Record<string, string>} labels The words for values that are not shown as they are.
 */
export function setOptions(id, all, values, labels = {}) {
  const select = find(id, HTMLSelectElement);
  const chosen = choices.get(id) ?? "";
  const offered = [...new Set(["", ...values, chosen])];
  // Changing the options would close the menu under someone who is choosing.
  if (JSON.stringify(offered) === JSON.stringify([...select.options].map(({ value }) => value))) return;
  const words = (/** @type {string} */ value) => (Object.hasOwn(labels, value) ? labels[value] : printable(value));
  select.replaceChildren(...offered.map((value) => new Option(words(value) || all, value)));
  select.value = chosen;
}

// A URL can be edited by hand. What no control could show is dropped, and so has its default.
for (const [name, value] of [...choices]) {
  const offered = FIXED_MENUS.includes(name)
    ? [...find(name, HTMLSelectElement).options].some((option) => option.value === value)
    : name === "limit" || controls().some(({ id }) => id === name);
  if (!value || !offered) choices.delete(name);
}
for (const control of controls()) {
  control.addEventListener("input", () => choose({ [control.id]: control.value }));
}
find("clear", HTMLButtonElement).addEventListener("click", () => listRequests({}));
addEventListener("popstate", () => {
  const earlier = new URLSearchParams(location.search);
  const changed = [...new Set([...choices.keys(), ...earlier.keys()])].filter((name) => choices.get(name) !== earlier.get(name));
  for (const name of changed) choices.delete(name);
  for (const [name, value] of earlier) choices.set(name, value);
  publish(false);
  listener(changed);
});
publish(false);
