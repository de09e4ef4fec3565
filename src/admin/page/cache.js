// The causes of the period's prefix-cache misses.

/** @import {Miss, View} from "./types.js" */
import { countLink } from "./choices.js";
import { el, fill, find } from "./dom.js";
import { count, counted, time } from "./format.js";

/** @param {Miss} miss */
function entry({ title, action, requests, missed_tokens: tokens, seconds: lost }) {
  const costs = [
    countLink({ miss: title }, counted(requests, "request")),
    ...(tokens === null ? [] : [el("span", "", `${count(tokens, true)} tokens`)]),
    ...(lost === null ? [] : [el("span", "", `~${time(lost * 1000)} lost`)]),
  ];
  const head = el("div", "card-head", el("h3", "", title), el("p", "faint counts", ...costs));
  return el("div", "note", head, el("p", "faint", action));
}

/** @param {View} view */
export function showCacheMisses({ cache_misses: misses, total }) {
  const unknown = "The server gives no cached count for a request, so a miss cannot be told from a hit.";
  const nothing = el("p", "nothing faint", total.has_cached_counts || !total.requests ? "No avoidable miss was found in this period." : unknown);
  fill(find("miss-list", HTMLElement), ...(misses.length ? misses.map(entry) : [nothing]));
}
