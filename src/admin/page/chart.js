// A chart over time, with a readout for the pointer and the arrow keys.

/** @import {Figure, Stretch, View} from "./types.js" */
import { el, fill, svg } from "./dom.js";
import { clock } from "./format.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} tone A class that sets its colour.
 * @property {(point: Stretch) => Figure} value
 */

/**
 * @typedef {object} Design
 * @property {"lines" | "area" | "bars"} shape Bars are stacked.
 * @property {Series[]} series
 * @property {(value: number) => string} axis
 * @property {(value: Figure) => string} exact
 * @property {number} [height] Of the area between the axes, in pixels.
 * @property {(view: View) => number[]} [marks] Moments to number, in ms since 1970.
 */

const LEFT = 46;
const TOP = 6;
const HEIGHT = 80;
const AXIS_HEIGHT = 18;
/** A young history fills the chart, but for its first moments. */
const LEAST_SECONDS = 30;

/**
 * A round number, whose half is round too, that is at least `value`.
 * @param {number} value
 */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 3, 4, 6, 8].find((digit) => digit * power >= value) ?? 10);
}

export class Chart {
  #design;
  #bottom;
  #canvas = svg("svg", { "aria-hidden": "true" });
  #tip = el("dl", "tip card");
  /** @type {View | null} */
  #view = null;
  /** @type {number | null} The readout's place, in pixels from the left. */
  #cursor = null;
  element = el("div", "chart", this.#canvas, this.#tip);

  /**
   * @param {string} title
   * @param {Design} design
   */
  constructor(title, design) {
    this.#design = design;
    this.#bottom = TOP + (design.height ?? HEIGHT);
    this.#canvas.setAttribute("height", String(this.#bottom + AXIS_HEIGHT));
    const element = this.element;
    element.tabIndex = 0;
    element.role = "group";
    element.ariaLabel = `${title} over time. The arrow keys read its values.`;
    element.addEventListener("pointermove", (event) => {
      this.#point(event.clientX - element.getBoundingClientRect().left);
    });
    element.addEventListener("pointerleave", () => this.#point(null));
    element.addEventListener("blur", () => this.#point(null));
    element.addEventListener("keydown", (event) => {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!direction || !this.#view) return;
      event.preventDefault();
      const stride = ((element.clientWidth - LEFT) * this.#view.step_seconds) / this.#seconds();
      const next = this.#cursor === null ? element.clientWidth : this.#cursor + direction * stride;
      this.#point(Math.min(Math.max(next, LEFT), element.clientWidth));
    });
    new ResizeObserver(() => this.#draw()).observe(element);
  }

  /** @param {View} view */
  show(view) {
    this.#view = view;
    this.#draw();
  }

  /** @param {number | null} cursor */
  #point(cursor) {
    this.#cursor = cursor;
    this.#draw();
  }

  #seconds() {
    return Math.max(this.#view?.total.seconds ?? 0, LEAST_SECONDS);
  }

  /** @param {number} age */
  #x(age) {
    return LEFT + (1 - age / this.#seconds()) * (this.element.clientWidth - LEFT);
  }

  /** @param {Stretch} point */
  #middle(point) {
    return this.#x(point.age - point.seconds / 2);
  }

  #draw() {
    if (!this.#view) return;
    const { shape, series, axis } = this.#design;
    const { points } = this.#view;
    const heights = points.map((point) => {
      const values = series.map(({ value }) => value(point) ?? 0);
      return shape === "bars" ? values.reduce((a, b) => a + b) : Math.max(...values);
    });
    const greatest = Math.max(...heights);
    const top = ceiling(greatest || 1);
    /** @param {number} value */
    const y = (value) => this.#bottom - (value / top) * (this.#bottom - TOP);

    const right = this.element.clientWidth;
    const parts = [0, top / 2, top].flatMap((value) => [
      svg("path", { class: "grid", d: `M${LEFT} ${Math.round(y(value)) + 0.5}H${right}` }),
      svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, value ? (greatest ? axis(value) : "") : "0"),
    ]);
    parts.push(
      svg("text", { x: LEFT, y: this.#bottom + 16 }, `${clock(this.#view.now_ms - this.#seconds() * 1000)} UTC`),
      svg("text", { x: right, y: this.#bottom + 16, "text-anchor": "end" }, "now"),
      ...(shape === "bars" ? this.#bars(points, y) : this.#lines(points, y)),
      ...this.#marks(this.#view),
      ...this.#readout(this.#view),
    );
    this.#canvas.replaceChildren(...parts);
  }

  /**
   * @param {Stretch[]} points
   * @param {(value: number) => number} y
   */
  #lines(points, y) {
    // The first series is drawn last, on top.
    return [...this.#design.series].reverse().flatMap(({ tone, value }) => {
      /** @type {[number, number][][]} A line breaks where a value is missing. */
      const runs = [[]];
      for (const point of points) {
        const found = value(point);
        if (found === null) runs.push([]);
        else runs[runs.length - 1].push([this.#middle(point), y(found)]);
      }
      return runs.filter((run) => run.length).flatMap((run) => {
        const [[x0, y0]] = run;
        if (run.length === 1) return [svg("circle", { class: `bar ${tone}`, cx: x0, cy: y0, r: 2.25 })];
        const d = `M${run.join("L")}`;
        const line = svg("path", { class: `line ${tone}`, d });
        if (this.#design.shape !== "area") return [line];
        return [svg("path", { class: `area ${tone}`, d: `${d}V${this.#bottom}H${x0}z` }), line];
      });
    });
  }

  /**
   * @param {Stretch[]} points
   * @param {(value: number) => number} y
   */
  #bars(points, y) {
    return points.flatMap((point) => {
      const room = this.#x(point.age - point.seconds) - this.#x(point.age);
      const width = Math.max(room * 0.75, 1);
      const x = this.#middle(point) - width / 2;
      let stacked = 0;
      return this.#design.series.map(({ tone, value }) => {
        const bottom = y(stacked);
        stacked += value(point) ?? 0;
        return svg("rect", { class: `bar ${tone}`, x, width, y: y(stacked), height: bottom - y(stacked) });
      });
    });
  }

  /** @param {View} view */
  #marks(view) {
    return (this.#design.marks?.(view) ?? []).flatMap((at, index) => {
      const x = Math.max(this.#x((view.now_ms - at) / 1000), LEFT);
      return [svg("path", { class: "mark", d: `M${x} 0V${this.#bottom}` }), svg("text", { class: "mark", x: x - 4, y: 10, "text-anchor": "end" }, String(index + 1))];
    });
  }

  /** @param {View} view */
  #readout(view) {
    const cursor = this.#cursor;
    this.#tip.hidden = cursor === null;
    if (cursor === null) return [];
    /** @param {Stretch} point */
    const distance = (point) => Math.abs(this.#middle(point) - cursor);
    const point = view.points.reduce((best, next) => (distance(next) < distance(best) ? next : best));
    const series = this.#design.series.filter(({ value }) => this.#design.shape !== "bars" || value(point) !== null);
    const rows = series.flatMap(({ name, tone, value }) => [
      el("dt", "", el("span", `key ${tone}`, name)),
      el("dd", "number", this.#design.exact(value(point))),
    ]);
    fill(this.#tip, el("dt", "", "from"), el("dd", "number", clock(view.now_ms - point.age * 1000)), ...rows);
    const x = this.#middle(point);
    const roomOnTheLeft = x > this.element.clientWidth / 2;
    this.#tip.style.left = `${roomOnTheLeft ? x - this.#tip.offsetWidth - 8 : x + 8}px`;
    return [svg("path", { class: "cursor", d: `M${x} ${TOP}V${this.#bottom}` })];
  }
}
