// A bar of where the time went, for all requests or for one.

/** @import {LogRecord, View} from "./types.js" */
import { el, fill, find } from "./dom.js";
import { percent, time } from "./format.js";

/** A smaller part gets no place. */
const MIN_SHARE = 0.005;

/**
 * @param {[part: string, ms: number][]} parts
 * @param {string[]} estimated The parts to mark as estimates.
 */
function shares(parts, estimated = []) {
  const total = parts.reduce((sum, [, ms]) => sum + ms, 0);
  const shown = parts.filter(([, ms]) => ms > total * MIN_SHARE);
  const bars = shown.map(([part, ms]) => {
    const bar = el("span", `part-${part}`);
    bar.style.flexGrow = String(ms / total);
    return bar;
  });
  const keys = shown.map(([part, ms]) =>
    el("span", `key part-${part}`, `${part} ${estimated.includes(part) ? "~" : ""}${time(ms)}, ${percent(ms, total)}`));
  return [el("div", "shares", ...bars), el("p", "legend", ...keys)];
}

/** @param {LogRecord} record */
export function breakdownOf({ breakdown, server }) {
  /** @type {[string, number][]} */
  const parts = Object.entries(breakdown ?? {}).flatMap(([key, ms]) => (typeof ms === "number" ? [[key.replace("_ms", ""), ms]] : []));
  return shares(parts, ["queue", "prefill"].filter((part) => server[`${part}_ms`] === null));
}

/** @param {View} view */
export function showTime({ total, changes }) {
  find("time", HTMLElement).hidden = total.requests === 0;
  fill(find("time-shares", HTMLElement), ...shares(total.time.map(([part, seconds]) => [part, seconds * 1000])));
  fill(find("change-list", HTMLElement), ...changes.map(({ text }) => el("li", "", text)));
}
