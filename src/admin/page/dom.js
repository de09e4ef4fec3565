// Builds elements. All text goes through here and only ever becomes text nodes.

/** Controls, line separators and whatever reorders text: the same set as in text.rs. */
const STEERS_DISPLAY = /[\p{Cc}\u061C\u200E\u200F\u2028-\u202E\u2066-\u2069]/gu;

/** @param {string} text */
export function printable(text) {
  return text.replace(STEERS_DISPLAY, "\uFFFD");
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function el(tag, className = "", ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.map((child) => (typeof child === "string" ? printable(child) : child)));
  return element;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} text
 */
export function svg(tag, attributes = {}, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Updates an element's content in place, so that focus, selections and clicks in progress last.
 * Old elements are reused, so give new ones their handler as `onclick`, which is carried over.
 * @param {Element} parent
 * @param {...(Node | string)} children
 */
export function fill(parent, ...children) {
  const hadFocus = parent.contains(document.activeElement);
  patchChildren(parent, el("div", "", ...children));
  if (hadFocus && document.activeElement === document.body) {
    const container = parent.closest("[tabindex], dialog");
    if (container instanceof HTMLElement) container.focus({ preventScroll: true });
  }
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function patchChildren(old, fresh) {
  const nodes = [...fresh.childNodes];
  while (old.childNodes.length > nodes.length) old.lastChild?.remove();
  nodes.forEach((node, index) => {
    const current = old.childNodes[index];
    if (!current) old.append(node);
    else if (current instanceof HTMLElement && node instanceof HTMLElement && current.tagName === node.tagName) {
      patchElement(current, node);
    } else if (!node.isEqualNode(current)) current.replaceWith(node);
  });
}

/**
 * @param {HTMLElement} old
 * @param {HTMLElement} fresh
 */
function patchElement(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // What the viewer has opened stays open.
    if (value === old.getAttribute(name) || name === "open") continue;
    if (value === null) old.removeAttribute(name);
    // The content security policy forbids setting this attribute, but not the property.
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  patchChildren(old, fresh);
}

/**
 * Text with a button that copies it.
 * @param {...string} lines
 */
export function copyable(...lines) {
  const text = el("pre");
  text.textContent = lines.map(printable).join("\n");
  const button = el("button", "", "Copy");
  button.onclick = async ({ currentTarget: shown }) => {
    if (!(shown instanceof Element) || !shown.previousSibling) return;
    try {
      await navigator.clipboard.writeText(shown.previousSibling.textContent ?? "");
      shown.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from plain HTTP pages, except those on localhost.
      getSelection()?.selectAllChildren(shown.previousSibling);
    }
  };
  return el("div", "copyable", text, button);
}
