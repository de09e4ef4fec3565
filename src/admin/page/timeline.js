// The timeline: requests on a shared clock, each linked to the one that paused it.

/** @import {TimelineRow, View} from "./types.js" */
import { openRequest, requestLink } from "./detail.js";
import { el, fill, find } from "./dom.js";
import { DASH, clock, count, counted, time } from "./format.js";
import { describe } from "./waterfall.js";

const DEFAULT_SPAN_MS = 15_000;
const MIN_SPAN_MS = 50;
const MAX_SPAN_MS = 3_600_000;
const ZOOM_STEP = 2;
/** A press that moves less than this many pixels is a click. */
const DRAG_THRESHOLD = 4;
const HINT = "Select a request to see what paused it and whom it delayed. Drag to move, and hold Ctrl and scroll to zoom.";
const EMPTY = "There is no request to show in this period. Zoom out or drag to see other times.";

const lanes = find("lanes", HTMLElement);
const followButton = find("timeline-follow", HTMLButtonElement);

/** @type {View | null} */
let latest = null;
/** @type {View["timeline"]} */
let shown = { rows: [], complete_since_us: null };
/** @type {Map<string, number>} Each request keeps its lane from one view to the next. */
let laneOf = new Map();
/** Once the viewer moves or selects, the rows stay as they are until they follow again. */
let following = true;
let isUnderPointer = false;
let end = 0;
let span = DEFAULT_SPAN_MS;
/** @type {TimelineRow | undefined} */
let selected;

/** @param {TimelineRow} row */
const startOf = (row) => row.start_us / 1000;
/** @param {TimelineRow} row */
const endOf = (row) => (row.outcome ? startOf(row) + row.duration_ms : Infinity);
/** @param {TimelineRow | undefined} row */
const causeOf = (row) => row?.interference?.cause_span_id;
/** @param {TimelineRow} row */
const nameOf = (row) => `${row.model ?? DASH}${row.labels ? ` (${row.labels})` : ""}`;
const visibleRows = () => shown.rows.filter((row) => startOf(row) <= end && endOf(row) >= end - span);

/** Packs the requests into as few lanes as hold them, so that all fit with no scrolling. */
function assignLanes() {
  /** @type {TimelineRow[][]} */
  const taken = [];
  const before = laneOf;
  laneOf = new Map();
  const isNew = (/** @type {TimelineRow} */ row) => Number(!before.has(row.span_id));
  for (const row of [...shown.rows].sort((a, b) => isNew(a) - isNew(b))) {
    let lane = before.get(row.span_id) ?? 0;
    while (isNew(row) && taken[lane]?.some((other) => startOf(other) <= endOf(row) && startOf(row) <= endOf(other))) lane++;
    (taken[lane] ??= []).push(row);
    laneOf.set(row.span_id, lane);
  }
}

/**
 * @param {HTMLElement} element
 * @param {number} from In ms since 1970.
 * @param {number} length
 */
function place(element, from, length) {
  const [left, right] = [from, from + length].map((at) => (100 * (at - (end - span))) / span);
  element.hidden = right < 0 || left > 100;
  element.style.left = `${Math.max(left, 0)}%`;
  element.style.width = `${Math.min(right, 100) - Math.max(left, 0)}%`;
  return element;
}

/** @param {TimelineRow | undefined} row */
function select(row) {
  [selected, following] = [row, false];
  draw();
}

/** @param {TimelineRow} row */
function request(row) {
  // Pauses are drawn where they happened, over the decoding.
  const parts = row.segments.map(({ part, at, ms }) =>
    place(el("span", `part-${["paused", "client"].includes(part) ? "decode" : part}`), startOf(row) + at, ms));
  const pauses = row.pauses.map(({ at, ms }) => place(el("span", "part-paused"), startOf(row) + at, ms));
  const failure = row.outcome && row.outcome !== "completed" ? [place(el("span", "failure"), endOf(row), 0)] : [];
  const isRelated = selected && (row.span_id === causeOf(selected) || causeOf(row) === selected.span_id);
  const element = el("div", row === selected ? "chosen" : isRelated ? "related" : "", ...parts, ...pauses, ...failure);
  element.style.setProperty("--lane", String(laneOf.get(row.span_id)));
  element.dataset.span = row.span_id;
  element.title = `${nameOf(row)}: ${row.segments.map(describe).join(", ")}`;
  element.onclick = () => select(row === selected ? undefined : row);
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
  if (!selected) return [visibleRows().length ? HINT : EMPTY];
  const { interference, pauses, outcome, queued_behind: holder, uncached_tokens: tokens } = selected;
  const parts = ["Request ", requestLink(selected.span_id), ` to ${nameOf(selected)}: ${outcome ?? "still open"}. `];
  if (holder) parts.push("It queued behind request ", requestLink(holder), ". ");
  if (interference?.cause_span_id) {
    const cause = requestLink(interference.cause_span_id);
    parts.push(`Other prompts paused it for ~${time(interference.suffered_ms)}, most of all that of request `, cause, ". ");
  } else if (pauses.length && outcome) parts.push("No other request was found to have paused it. ");
  if (interference?.victims) {
    const size = tokens === null ? "" : ` of ${count(tokens, selected.uncached_tokens_estimated)} uncached tokens`;
    parts.push(`Its prefill${size} cost ${counted(interference.victims, "stream")} ~${time(interference.caused_ms)}.`);
  }
  return parts;
}

function draw() {
  if (following && !isUnderPointer && latest) {
    [shown, end] = [latest.timeline, latest.now_ms];
    assignLanes();
  }
  const missing = shown.complete_since_us === null ? [] : [place(el("p", "missing", "Not all requests are shown here"), 0, shown.complete_since_us / 1000)];
  lanes.classList.toggle("has-choice", selected !== undefined);
  lanes.style.setProperty("--lanes", String(Math.max(0, ...laneOf.values()) + 1));
  fill(lanes, ...visibleRows().map(request), ...missing);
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

/** @param {number} step */
function selectNext(step) {
  const rows = visibleRows();
  select(rows.at(selected && rows.includes(selected) ? (rows.indexOf(selected) + step) % rows.length : Math.min(step, 0)));
}

function followNow() {
  [following, selected] = [true, undefined];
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
    ArrowUp: () => selectNext(-1),
    ArrowDown: () => selectNext(1),
    Enter: () => selected && openRequest(selected.span_id),
    "+": () => zoom(1 / ZOOM_STEP, 0.5),
    "-": () => zoom(ZOOM_STEP, 0.5),
    Escape: followNow,
  };
  if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions[event.key]();
});

lanes.addEventListener("pointerenter", () => (isUnderPointer = true));
lanes.addEventListener("pointerleave", () => (isUnderPointer = false));

let pointerX = 0;
lanes.addEventListener("pointerdown", ({ clientX }) => (pointerX = clientX));
lanes.addEventListener("pointermove", ({ buttons, clientX, pointerId }) => {
  if (buttons !== 1 || (!lanes.hasPointerCapture(pointerId) && Math.abs(clientX - pointerX) < DRAG_THRESHOLD)) return;
  // With the pointer captured, the end of a drag does not click the bar under it.
  lanes.setPointerCapture(pointerId);
  move((pointerX - clientX) / lanes.clientWidth);
  pointerX = clientX;
});
