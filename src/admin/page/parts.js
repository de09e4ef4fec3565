// What the lists and the detail of a request both draw.

/** @import {Finished, Help, LogRecord, OpenRequest, OutcomeCause, View} from "./types.js" */
import { el } from "./dom.js";
import { DASH, time } from "./format.js";

/** @param {LogRecord} record */
export function modelOf(record) {
  return record.request_model ?? record.response_model ?? DASH;
}

/**
 * A request's latency, or its lower bound if the request ended during that wait.
 * @param {Finished} request
 * @param {"ttft_ms" | "first_answer_ms" | "worst_gap_ms"} key
 * @param {string} atLeast What stands before a lower bound.
 */
export function latency({ record, at_least: bounds }, key, atLeast) {
  if (key in bounds) return atLeast + time(bounds[key]);
  return time(key === "worst_gap_ms" ? record.itl_ms?.max : record[key]);
}

/**
 * @param {string} tone
 * @param {string} text
 */
export function tag(tone, text) {
  return el("span", `tag ${tone}`, text);
}

/** @param {{outcome: string}} record */
export function outcomeTag({ outcome }) {
  return tag({ completed: "good", cancelled: "warning", redirected: "warning" }[outcome] ?? "bad", outcome);
}

/**
 * @param {string} note
 * @param {View} view
 */
function isSerious(note, view) {
  return note === "stalled" || view.broken_notes.includes(note);
}

/**
 * @param {string} note
 * @param {View} view
 */
export function noteTag(note, view) {
  return tag(isSerious(note, view) ? "bad" : "warning", note);
}

/** @param {{verdict: string}} prefix */
export function verdictTag({ verdict }) {
  return tag({ reused: "good", new: "faint", unreported: "faint" }[verdict] ?? "warning", verdict);
}

/** @type {Record<string, Help>} The finishes that cut a reply short. */
export const FINISH_HELP = {
  length: {
    meaning: "The reply was cut off at its token limit.",
    action: "If that was not intended, raise the client's token limit or the server's context length.",
  },
  content_filter: {
    meaning: "The server's content filter or the model's refusal ended the reply.",
    action: "Check the provider's filter settings.",
  },
};

/**
 * The outcome, and whatever else the client would have noticed.
 * @param {LogRecord} record
 * @param {View} view
 */
export function statusTags(record, view) {
  const notes = record.notes.filter((note) => isSerious(note, view)).map((note) => tag("bad", note));
  const finish = record.finish && record.finish in FINISH_HELP ? [tag("warning", record.finish)] : [];
  const status = record.status === null || record.status < 300 ? [] : [el("span", "faint", String(record.status))];
  return [outcomeTag(record), ...status, ...notes, ...finish];
}

/** @param {OpenRequest} request */
export function phaseTag({ phase, stalled }) {
  return stalled ? tag("bad", "stalled") : el("span", `key ${phase}`, phase);
}

/** @param {OutcomeCause} cause */
export function describeCause({ upstream, status, error }) {
  const code = error?.code && ![error.type, String(status)].includes(error.code) ? `code ${error.code}` : null;
  const parts = [status === null ? null : `status ${status}`, error?.type, code, upstream && `upstream ${upstream}`];
  return parts.filter(Boolean).join(", ");
}

/**
 * What an outcome or a note means, and what to do about it.
 * @param {Node} title
 * @param {Help} help
 * @param {Node | string} aside
 * @param {...Node} details
 */
export function explanation(title, { meaning, action }, aside = "", ...details) {
  const head = el("div", "card-head", title, el("p", "faint", aside));
  return el("div", "note", head, el("p", "", meaning, " ", el("span", "faint", action)), ...details);
}
