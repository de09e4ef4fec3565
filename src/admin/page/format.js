// Numbers as people read them. A figure that was not observed is a dash.

/** @import {Figure} from "./types.js" */

export const DASH = "–";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

/** @param {Figure | undefined} ms */
export function time(ms) {
  if (ms === null || ms === undefined) return DASH;
  if (ms >= 600_000) return `${(ms / 60_000).toFixed(0)} min`;
  const [value, unit] = ms < 999.5 ? [ms, "ms"] : [ms / 1000, "s"];
  return `${value.toFixed(value < 9.995 ? 2 : value < 99.95 ? 1 : 0)} ${unit}`;
}

/**
 * A round time, for an axis.
 * @param {number} ms
 */
export function roundTime(ms) {
  return ms < 1000 ? `${SHORT.format(ms)} ms` : `${SHORT.format(ms / 1000)} s`;
}

/**
 * @param {Figure} value
 * @param {boolean} estimated
 */
export function count(value, estimated = false) {
  return value === null ? DASH : (estimated ? "~" : "") + WHOLE.format(value);
}

/**
 * A number to three digits.
 * @param {Figure} value
 * @param {boolean} estimated
 */
export function short(value, estimated = false) {
  return value === null ? DASH : (estimated ? "~" : "") + SHORT.format(value);
}

/**
 * @param {number} amount
 * @param {string} noun
 */
export function counted(amount, noun) {
  return `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {string} clause */
export function sentence(clause) {
  return `${clause.charAt(0).toUpperCase()}${clause.slice(1)}.`;
}

/**
 * The time of day in UTC, as the findings and the log give it.
 * @param {number | string} instant
 */
export function clock(instant) {
  return new Date(instant).toLocaleTimeString("en", { hourCycle: "h23", timeZone: "UTC" });
}

/**
 * @param {Figure} part
 * @param {Figure} whole
 */
export function percent(part, whole) {
  if (part === null || !whole) return DASH;
  // Only a part that is the whole reads as 100%.
  return `${Math.min(Math.round((100 * part) / whole), part < whole ? 99 : Infinity)}%`;
}
