// A table's rows, which keep their place under the pointer and the keyboard while they update.

import { el, fill } from "./dom.js";

/**
 * @typedef {object} Row
 * @property {string} key
 * @property {() => HTMLTableCellElement[]} cells One of them holds a button.
 * @property {() => void} open
 */

/** How long the rows hold still after the pointer has moved over them. */
const POINTER_HOLD_MS = 1200;

export class Rows {
  #body;
  #container;
  /** @type {Map<string, HTMLTableRowElement>} */
  #elements = new Map();
  #pointerMovedAt = -Infinity;
  /** @type {unknown} */
  #version;

  /**
   * @param {HTMLTableSectionElement} body
   * @param {HTMLElement} container It holds the focus while no row can.
   */
  constructor(body, container) {
    this.#body = body;
    this.#container = container;
    body.addEventListener("pointermove", (event) => (this.#pointerMovedAt = event.timeStamp));
    // After a choice or a click, the viewer expects the rows to change.
    for (const type of ["input", "click"]) document.addEventListener(type, () => (this.#pointerMovedAt = -Infinity));
    addEventListener("popstate", () => (this.#pointerMovedAt = -Infinity));
    body.addEventListener("pointerleave", () => (this.#pointerMovedAt = -Infinity));
    container.addEventListener("keydown", (event) => {
      const at = this.#focused();
      const next = { ArrowUp: at - 1, ArrowDown: at + 1, Home: 0, End: Infinity }[event.key];
      if (next === undefined) return;
      event.preventDefault();
      this.#enter(next)?.focus();
    });
  }

  /**
   * @param {Row[]} rows
   * @param {unknown} version While it stays the same, a row that is already shown keeps its cells.
   */
  show(rows, version) {
    if (performance.now() - this.#pointerMovedAt < POINTER_HOLD_MS) return;
    const before = this.#focused();
    const focusedRow = this.#body.rows[before];
    const elements = rows.map(({ key, cells, open }) => {
      const known = this.#elements.get(key);
      const element = known ?? el("tr");
      element.onclick = () => {
        this.#enter(element.sectionRowIndex)?.focus();
        open();
      };
      if (!known || version !== this.#version) {
        const fresh = cells();
        for (const cell of fresh) cell.querySelector("button")?.setAttribute("tabindex", "-1");
        fill(element, ...fresh);
      }
      return element;
    });
    this.#version = version;
    this.#elements = new Map(rows.map(({ key }, index) => [key, elements[index]]));

    const kept = new Set(elements);
    for (const old of [...this.#body.rows]) if (!kept.has(old)) old.remove();
    let occupant = this.#body.firstElementChild;
    for (const element of elements) {
      if (occupant === element) occupant = element.nextElementSibling;
      else this.#body.insertBefore(element, occupant);
    }
    // Focus follows its request, or passes to the one that took its place.
    const entry = this.#enter(focusedRow?.isConnected ? focusedRow.sectionRowIndex : before);
    if (before >= 0) (entry ?? this.#container).focus({ preventScroll: true });
  }

  /** Takes the focus, for when the row that had it is gone. */
  focus() {
    (this.#enter(0) ?? this.#container).focus({ preventScroll: true });
  }

  #focused() {
    return [...this.#body.rows].findIndex((row) => row.contains(document.activeElement));
  }

  /**
   * Makes one row the table's only tab stop, and returns its button.
   * @param {number} index
   */
  #enter(index) {
    const buttons = [...this.#body.querySelectorAll("button")];
    const chosen = buttons.at(Math.min(Math.max(index, 0), buttons.length - 1));
    for (const button of buttons) button.tabIndex = button === chosen ? 0 : -1;
    return chosen;
  }
}
