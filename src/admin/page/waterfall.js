// One request's breakdown, as a bar in a list or as a waterfall.

/** @import {OpenRequest, Segment} from "./types.js" */
import { el } from "./dom.js";
import { percent, time } from "./format.js";

/** A smaller part of a request gets no row of its own. */
const MIN_SHARE = 0.002;

/** @param {Segment} segment */
export function describe({ part, ms, is_estimate: isEstimate }) {
  return `${part} ${isEstimate ? "~" : ""}${time(ms)}`;
}

/**
 * An open request has no breakdown yet.
 * @param {OpenRequest} request
 * @returns {Segment[]}
 */
export function segmentsSoFar({ ttft_ms: first, last_output_ms: last, age_ms: age, stalled }) {
  const [output, silence] = [first ?? age, stalled ? (last ?? age) : age];
  const stretches = /** @type {const} */ ([["waiting", 0, output], ["decode", output, silence], ["paused", silence, age]]);
  return stretches.filter(([, at, end]) => end > at).map(([part, at, end]) => ({ part, at, ms: end - at, is_estimate: false }));
}

/** @param {Segment[]} segments */
function length(segments) {
  return Math.max(Number.MIN_VALUE, ...segments.map(({ at, ms }) => at + ms));
}

/**
 * @param {Segment[]} segments
 * @param {number} least The least time that the full width stands for.
 */
export function bar(segments, least = 0) {
  const scale = Math.max(least, length(segments));
  const parts = segments.map(({ part, at, ms }) => {
    const span = el("span", `part-${part}`);
    span.style.left = `${(100 * at) / scale}%`;
    span.style.width = `${(100 * ms) / scale}%`;
    return span;
  });
  const element = el("div", "track", ...parts);
  element.role = "img";
  element.title = segments.map(describe).join(", ");
  return element;
}

/** @param {Segment[]} segments */
export function waterfall(segments) {
  const total = length(segments);
  const rows = segments.filter(({ ms }) => ms >= total * MIN_SHARE).flatMap((segment) => [
    el("span", "", describe(segment)),
    bar([segment], total),
    el("span", "faint number", percent(segment.ms, total)),
  ]);
  return el("div", "waterfall", ...rows);
}
