// The timeline: a row per request on a shared clock, with each pause linked to its cause.

/** @import {TimelineRow, View} from "./types.js" */
import { countLink } from "./choices.js";
import { el, fill, find } from "./dom.js";
import { DASH, clock, count, counted, time } from "./format.js";
import { describe, stages } from "./parts.js";

const DEFAULT_SPAN_MS = 15_000;
const MIN_SPAN_MS = 50;
const MAX_SPAN_MS = 3_600_000;
const ZOOM_STEP = 2;
/** A press that moves less than this many pixels is a click. */
const DRAG_THRESHOLD = 4;
const HINT = "Select a pause to see its cause, or a request to see whom it delayed. Drag to move, and hold Ctrl and scroll to zoom.";

const lanes = find("lanes", HTMLElement);
const followButton = find("timeline-follow", HTMLButtonElement);

/** @type {View | null} */
let latest = null;
/** @type {TimelineRow[]} */
let rows = [];
/** Once the viewer moves or selects, the rows stay as they are until they follow again. */
let following = true;
let end = 0;
let span = DEFAULT_SPAN_MS;
/** @type {{row: string, pause: number | null, cause: string | null} | null} */
let selection = null;

/** @param {TimelineRow} row */
function startOf(row) {
  return row.start_us / 1000;
}

/** @param {TimelineRow} row */
function nameOf(row) {
  return `${row.model ?? DASH}${row.labels ? ` (${row.labels})` : ""}`;
}

/**
 * @param {TimelineRow} row
 * @param {number | null} pause
 */
function select(row, pause) {
  const cause = pause === null ? row.span_id : row.pauses[pause].cause;
  const repeated = selection?.row === row.span_id && selection.pause === pause;
  selection = repeated ? null : { row: row.span_id, pause, cause };
  following = false;
  draw();
}

/** @param {TimelineRow} row */
function lane(row) {
  /**
   * @param {{tone: string, start: number, end: number}} stage
   * @param {string} text
   * @param {number | null} pause
   * @param {boolean} highlighted
   * @param {boolean} focusable
   */
  const bar = (stage, text, pause, highlighted, focusable) => {
    const [left, right] = [stage.start, stage.end].map((at) => (100 * (startOf(row) + at - (end - span))) / span);
    const button = el("button", highlighted ? `${stage.tone} chosen` : stage.tone);
    button.hidden = right < 0 || left > 100;
    button.style.left = `${Math.max(left, 0)}%`;
    button.style.width = `${Math.min(right, 100) - Math.max(left, 0)}%`;
    button.title = `${nameOf(row)}: ${text}`;
    button.tabIndex = focusable ? 0 : -1;
    button.onclick = () => select(row, pause);
    return button;
  };
  const isCause = (row.interference?.caused_ms ?? 0) > 0;
  const phases = stages(row, row.duration_ms, null).map((stage, index) => {
    const prefill = isCause && index === 0;
    const highlighted = selection?.cause === row.span_id && (prefill || !isCause);
    return bar(prefill ? { ...stage, tone: "p95" } : stage, describe(stage), null, highlighted, prefill);
  });
  const pauses = row.pauses.map(({ at, ms, cause }, index) => {
    const highlighted = cause ? cause === selection?.cause : selection?.row === row.span_id && selection.pause === index;
    return bar({ tone: "bad", start: at, end: at + ms }, `pause ${time(ms)}`, index, highlighted, true);
  });
  const element = el("div", "", ...phases, ...pauses);
  element.dataset.span = row.span_id;
  return element;
}

function ticks() {
  const wanted = (span * 110) / Math.max(lanes.clientWidth, 220);
  const steps = [5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 300_000, 600_000];
  const step = steps.find((candidate) => candidate >= wanted) ?? 1_800_000;
  const labels = [];
  for (let at = Math.ceil((end - span) / step) * step; at < end - wanted * 0.8; at += step) {
    const label = el("span", "", clock(at) + (step < 1000 ? `.${String(at % 1000).padStart(3, "0")}` : ""));
    label.style.left = `${(100 * (at - (end - span))) / span}%`;
    labels.push(label);
  }
  return labels;
}

/** @returns {(Node | string)[]} */
function explainSelection() {
  const row = rows.find(({ span_id: id }) => id === selection?.row);
  if (!selection || !row) return [HINT];
  const { pause, cause: causeId } = selection;
  const link = (/** @type {string} */ id) => countLink({ id }, id);
  const parts = [];
  if (pause !== null) parts.push("Request ", link(row.span_id), ` paused for ${time(row.pauses[pause].ms)}. `);
  if (!causeId) return [...parts, "No other request was found to be the cause."];
  const cause = rows.find(({ span_id: id }) => id === causeId);
  parts.push(pause === null ? "Request " : "The probable cause is request ", link(causeId));
  if (!cause?.interference?.victims) {
    return [...parts, cause && pause === null ? ` to ${nameOf(cause)} is not known to have delayed others.` : "."];
  }
  const { caused_ms: caused, victims } = cause.interference;
  const mark = cause.uncached_tokens_estimated ? "~" : "";
  const size = cause.uncached_tokens === null ? "" : ` of ${mark}${count(cause.uncached_tokens)} uncached tokens`;
  return [...parts, ` to ${nameOf(cause)}: its prefill${size} cost ${counted(victims, "stream")} ~${time(caused)}.`];
}

function draw() {
  if (following && latest) [rows, end] = [latest.timeline, latest.now_ms];
  const visible = rows.filter((row) => startOf(row) <= end && startOf(row) + row.duration_ms >= end - span);
  lanes.classList.toggle("has-choice", selection !== null);
  fill(lanes, ...visible.map(lane));
  if (following) lanes.scrollTop = lanes.scrollHeight;
  fill(find("time-axis", HTMLElement), ...ticks());
  fill(find("timeline-caption", HTMLElement), ...explainSelection());
  followButton.disabled = following;
}

/**
 * @param {number} factor
 * @param {number} anchor The share of the width that stays in place.
 */
function zoom(factor, anchor) {
  const next = Math.min(Math.max(span * factor, MIN_SPAN_MS), MAX_SPAN_MS);
  end += (next - span) * (1 - anchor);
  span = next;
  draw();
}

/** @param {number} share Of the width. */
function move(share) {
  following = false;
  end += span * share;
  draw();
}

function followNow() {
  [following, selection] = [true, null];
  draw();
}

/** @param {View} view */
export function showTimeline(view) {
  latest = view;
  if (following) draw();
}

followButton.addEventListener("click", followNow);
for (const id of ["proxy", "model", "window"]) find(id, HTMLSelectElement).addEventListener("input", followNow);
find("timeline-in", HTMLButtonElement).addEventListener("click", () => zoom(1 / ZOOM_STEP, 0.5));
find("timeline-out", HTMLButtonElement).addEventListener("click", () => zoom(ZOOM_STEP, 0.5));

lanes.addEventListener("wheel", (event) => {
  const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
  if (!event.ctrlKey && !event.metaKey && !sideways) return;
  event.preventDefault();
  following = false;
  if (sideways) move(event.deltaX / lanes.clientWidth);
  else zoom(ZOOM_STEP ** (event.deltaY / 200), (event.clientX - lanes.getBoundingClientRect().left) / lanes.clientWidth);
}, { passive: false });

lanes.addEventListener("keydown", (event) => {
  /** @type {Record<string, () => void>} */
  const actions = {
    ArrowLeft: () => move(-0.2),
    ArrowRight: () => move(0.2),
    "+": () => zoom(1 / ZOOM_STEP, 0.5),
    "-": () => zoom(ZOOM_STEP, 0.5),
    Escape: followNow,
  };
  if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[event.key]();
});

let pointerX = 0;
lanes.addEventListener("pointerdown", ({ clientX }) => (pointerX = clientX));
lanes.addEventListener("pointermove", ({ buttons, clientX, pointerId }) => {
  if (buttons !== 1 || (!lanes.hasPointerCapture(pointerId) && Math.abs(clientX - pointerX) < DRAG_THRESHOLD)) return;
  // With the pointer captured, the end of a drag does not click the bar under it.
  lanes.setPointerCapture(pointerId);
  move((pointerX - clientX) / lanes.clientWidth);
  pointerX = clientX;
});
