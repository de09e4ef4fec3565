// The dialog that shows one request whole.

/** @import {Finished, LogRecord, OpenRequest, Segment, SessionView, View} from "./types.js" */
import { copyable, el, fill, find } from "./dom.js";
import { DASH, clock, count, percent, sentence, time } from "./format.js";
import {
  FINISH_HELP,
  describeCause,
  explanation,
  latency,
  modelOf,
  noteTag,
  outcomeTag,
  phaseTag,
  tag,
  verdictTag,
} from "./parts.js";
import { sessionIdOf, sessionTable } from "./session.js";
import { segmentsSoFar, waterfall } from "./waterfall.js";

const PREFIX_NOTES = ["prompt_changed", "cache_not_reused"];

const dialog = find("detail", HTMLDialogElement);
const body = find("detail-body", HTMLElement);

/** The span id of the request that the dialog follows or waits for, if there is one. */
let followed = "";
/** @type {LogRecord | null} The finished request that the dialog shows, if there is one. */
let shown = null;
/** @type {SessionView | null} The session that arrived last. */
let session = null;
let fetchView = () => {};
/** Whether the first press of the current click or double click was on the dialog. */
let pressBeganHere = false;

dialog.addEventListener("close", () => {
  // This event is queued, so another request may have been opened by now.
  if (dialog.open) return;
  followed = "";
  shown = session = null;
});
// The second half of a double click on a row lands here, and must neither close nor select anything.
for (const type of /** @type {const} */ (["mousedown", "click"])) {
  dialog.addEventListener(type, (event) => {
    if (event.detail < 2 || pressBeganHere) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  }, { capture: true });
}
dialog.addEventListener("mousedown", ({ clientX: x, clientY: y }) => {
  pressBeganHere = true;
  const box = dialog.getBoundingClientRect();
  if (x < box.left || x > box.right || y < box.top || y > box.bottom) dialog.close();
});

export function followedSpanId() {
  return followed;
}

export function followedSessionId() {
  return shown ? sessionIdOf(shown) : "";
}

/** @param {() => void} callback It fetches a view now. */
export function onViewWanted(callback) {
  fetchView = callback;
}

/**
 * The row that opened the dialog may be gone by the time it closes.
 * @param {() => void} refocus
 */
export function whenFocusIsLost(refocus) {
  dialog.addEventListener("close", () => {
    if (!document.activeElement?.closest("main")) refocus();
  });
}

/**
 * @param {unknown} value
 * @returns {string}
 */
function plain(value) {
  if (value === null) return DASH;
  if (typeof value !== "object") return String(value);
  const parts = Array.isArray(value) ? value : Object.entries(value).map(([key, own]) => `${key} ${plain(own)}`);
  return parts.join(", ") || DASH;
}

/**
 * @param {object} request
 * @param {string} request.model
 * @param {(Node | string)[]} request.status
 * @param {Segment[]} request.segments
 * @param {Node[]} request.causes
 * @param {Record<string, string>} request.facts
 * @param {Node[]} request.notes
 * @param {Node[]} request.turns
 * @param {{trace_id: string}} request.keys
 */
function show({ model, status, segments, causes, facts, notes, turns, keys }) {
  fill(find("detail-title", HTMLElement), model);
  const figures = Object.entries(facts).map(([name, value]) => el("div", "", el("span", "faint", name), el("p", "", value)));
  const pairs = Object.entries(keys).flatMap(([key, value]) => [el("dt", "", key), el("dd", "", plain(value))]);
  fill(
    body,
    el("p", "faint", ...status),
    waterfall(segments),
    el("div", "causes", ...causes),
    el("div", "facts", ...figures),
    el("div", "explanations", ...notes),
    el("div", "session", ...turns),
    el("div", "", el("h3", "", "Trace id"), copyable(keys.trace_id)),
    el("details", "", el("summary", "", "The whole record"), el("dl", "", ...pairs)),
  );
  openDialog();
}

function openDialog() {
  if (dialog.open) return;
  pressBeganHere = false;
  dialog.showModal();
  dialog.scrollTop = 0;
}

/** @param {string} spanId */
export function openRequest(spanId) {
  [followed, shown] = [spanId, null];
  fill(find("detail-title", HTMLElement), `Request ${spanId}`);
  fill(body, el("p", "faint", "Loading"));
  openDialog();
  fetchView();
}

/** @param {string} spanId */
export function requestLink(spanId) {
  const button = el("button", "link", spanId);
  button.onclick = () => openRequest(spanId);
  return button;
}

/**
 * The other requests that the record names.
 * @param {LogRecord} record
 */
function causesOf({ breakdown, interference, prefix }) {
  /** @type {[string | null | undefined, string][]} */
  const links = [
    [breakdown?.queued_behind, "It queued behind request "],
    [interference?.cause_span_id, `Other prompts paused it for ~${time(interference?.suffered_ms)}, most of all that of request `],
    [prefix?.compared_with, "Its prompt was compared with that of request "],
  ];
  return links.flatMap(([id, words]) => (id ? [el("p", "", words, requestLink(id), ".")] : []));
}

/**
 * @param {Finished} request
 * @param {View} view
 */
function explanations({ record, prefix_help: prefixHelp }, view) {
  const { outcome, finish, prefix } = record;
  const cause = outcome === "cancelled" ? [] : [el("p", "cause", describeCause(record))];
  return [
    ...(outcome === "completed" ? [] : [explanation(outcomeTag(record), view.outcome_help[outcome], "", ...cause)]),
    // The verdict's own explanation says more than its note's.
    ...record.notes.filter((note) => !PREFIX_NOTES.includes(note)).map((note) => explanation(noteTag(note, view), view.advice[note])),
    ...(finish && finish in FINISH_HELP ? [explanation(tag("warning", finish), FINISH_HELP[finish])] : []),
    ...(prefix && prefixHelp ? [explanation(verdictTag(prefix), { meaning: sentence(prefixHelp), action: "" })] : []),
  ];
}

/**
 * @param {LogRecord} record
 * @param {View} view
 */
function turnsOf(record, view) {
  const title = el("h3", "", "Session");
  if (session?.id !== sessionIdOf(record)) return [title, el("p", "faint", "Loading")];
  return [title, ...sessionTable(session, record, (turn) => openFinished(turn, view))];
}

/**
 * @param {Finished} request
 * @param {View} view
 */
export function openFinished(request, view) {
  const { record } = request;
  followed = "";
  shown = record;
  const status = record.status === null ? "got no status" : `got status ${record.status}`;
  show({
    model: modelOf(record),
    status: [outcomeTag(record), ` This ${record.api} request began at ${clock(record.start)} UTC and ${status}.`],
    segments: request.segments,
    causes: causesOf(record),
    facts: {
      TTFT: latency(request, "ttft_ms", "At least "),
      "First answer": latency(request, "first_answer_ms", "At least "),
      TPOT: time(record.tpot_ms),
      "Worst gap": latency(request, "worst_gap_ms", "At least "),
      Paused: time(record.pauses?.total_ms),
      Duration: time(record.duration_ms),
      "Input tokens": count(record.input_tokens),
      Cached: percent(record.cached_input_tokens, record.input_tokens),
      "Output tokens": count(record.output_tokens, request.estimated),
      Finish: record.finish ?? DASH,
    },
    notes: explanations(request, view),
    turns: turnsOf(record, view),
    keys: record,
  });
  if (session?.id !== sessionIdOf(record)) fetchView();
}

/** @param {OpenRequest} request */
export function openUnfinished(request) {
  followed = request.span_id;
  shown = null;
  show({
    model: request.model ?? DASH,
    status: [phaseTag(request), ` This ${request.api} request is still open.`],
    segments: segmentsSoFar(request),
    causes: [],
    facts: {
      TTFT: request.ttft_ms === null && request.streaming ? `At least ${time(request.age_ms)}` : time(request.ttft_ms),
      "First answer": time(request.first_answer_ms),
      Age: time(request.age_ms),
      "Output events": count(request.output_events),
    },
    notes: [],
    turns: [],
    keys: request,
  });
}

/**
 * Keeps up with the session, or with an open request, whose record it shows once it has ended.
 * @param {View} view
 */
export function follow(view) {
  const turns = body.querySelector(".session");
  if (shown && turns && view.session?.id === sessionIdOf(shown)) {
    session = view.session;
    fill(turns, ...turnsOf(shown, view));
  }
  // The dialog may have opened after this view was asked for.
  if (!followed || view.follow !== followed) return;
  if (view.followed?.finished) openFinished(view.followed.finished, view);
  else if (view.followed?.open) openUnfinished(view.followed.open);
  else fill(body.children[0], "This request has ended, and the page does not hold its record. A report of the log finds it with --id.");
}
