// The dialog that shows one request whole.

/** @import {Stage} from "./parts.js" */
/** @import {Finished, LogRecord, OpenRequest, SessionView, View} from "./types.js" */
import { copyable, el, fill, find } from "./dom.js";
import { DASH, clock, count, percent, sentence, time } from "./format.js";
import {
  FINISH_HELP,
  describe,
  describeCause,
  explanation,
  finishedStages,
  latency,
  modelOf,
  noteTag,
  openStages,
  outcomeTag,
  phaseTag,
  tag,
  timeline,
  verdictTag,
} from "./parts.js";
import { sessionIdOf, sessionTable } from "./session.js";
import { breakdownOf } from "./shares.js";

const PREFIX_NOTES = ["prompt_changed", "cache_not_reused"];

const dialog = find("detail", HTMLDialogElement);
const body = find("detail-body", HTMLElement);

/** The span id of the open request that the dialog follows, if there is one. */
let followed = "";
/** @type {LogRecord | null} The finished request that the dialog shows, if there is one. */
let shown = null;
/** @type {SessionView | null} The session that arrived last. */
let session = null;
let fetchSession = () => {};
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
export function onSessionWanted(callback) {
  fetchSession = callback;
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
 * @param {Stage[]} request.stages
 * @param {Node[]} request.parts
 * @param {Record<string, string>} request.facts
 * @param {Node[]} request.notes
 * @param {Node[]} request.turns
 * @param {{trace_id: string}} request.keys
 */
function show({ model, status, stages, parts, facts, notes, turns, keys }) {
  fill(find("detail-title", HTMLElement), model);
  const legend = stages.filter(({ name }) => name !== "pause").map((stage) => el("span", `key ${stage.tone}`, describe(stage)));
  const figures = Object.entries(facts).map(([name, value]) => el("div", "", el("span", "faint", name), el("p", "", value)));
  const pairs = Object.entries(keys).flatMap(([key, value]) => [el("dt", "", key), el("dd", "", plain(value))]);
  fill(
    body,
    el("p", "faint", ...status),
    el("div", "", timeline(stages), el("p", "legend", ...legend)),
    el("div", "breakdown", ...parts),
    el("div", "facts", ...figures),
    el("div", "explanations", ...notes),
    el("div", "session", ...turns),
    el("div", "", el("h3", "", "Trace id"), copyable(keys.trace_id)),
    el("div", "", el("h3", "", "Record"), el("dl", "", ...pairs)),
  );
  if (!dialog.open) {
    pressBeganHere = false;
    dialog.showModal();
    dialog.scrollTop = 0;
  }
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
    status: [outcomeTag(record), ` This ${record.api} request began at ${clock(record.start)} and ${status}.`],
    stages: finishedStages(request),
    parts: [el("h3", "", "Where the time went"), ...breakdownOf(record)],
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
  if (session?.id !== sessionIdOf(record)) fetchSession();
}

/** @param {OpenRequest} request */
export function openUnfinished(request) {
  followed = request.span_id;
  shown = null;
  show({
    model: request.model ?? DASH,
    status: [phaseTag(request), ` This ${request.api} request is still open.`],
    stages: openStages(request),
    parts: [],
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
  else fill(body.children[0], "This request has ended, and its record has not arrived yet.");
}
