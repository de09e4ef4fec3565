// Explains what is going wrong now, and what was unusual in the period.

/** @import {View} from "./types.js" */
import { countLink, setOptions } from "./choices.js";
import { el, fill, find } from "./dom.js";
import { counted, roundTime } from "./format.js";
import { FINISH_HELP, describeCause, explanation, noteTag, outcomeTag, tag } from "./parts.js";

/**
 * @param {Record<string, string>} filter
 * @param {number} amount
 */
function requests(filter, amount) {
  return countLink(filter, counted(amount, "request"));
}

/** @param {View} view */
function happeningNow({ open, advice }) {
  const entries = [];
  if (open.phases.stalled) {
    const help = { ...advice.stalled, meaning: "These streams have gone silent, and are still open." };
    entries.push(explanation(tag("bad", "stalled now"), help, requests({ phase: "stalled" }, open.phases.stalled)));
  }
  if (open.long_waits) {
    const help = {
      meaning: `These streams have waited more than ${roundTime(open.long_wait_ms)} for their first token.`,
      action: "Check whether the server is overloaded, loading a model or hung. Hidden reasoning also counts as waiting.",
    };
    entries.push(explanation(tag("warning", "waiting now"), help, requests({ phase: "waiting" }, open.long_waits)));
  }
  return entries;
}

/**
 * @param {View} view
 * @param {boolean} errors Whether to explain the errors, or the other outcomes.
 */
function outcomes({ total, outcome_help: help, causes }, errors) {
  return Object.entries(total.outcomes)
    .filter(([outcome]) => outcome !== "completed" && help[outcome].error === errors)
    .sort(([, a], [, b]) => b - a)
    .map(([outcome, amount]) => {
      const sentences = (causes[outcome] ?? []).map((cause) => el("p", "cause", describeCause(cause)));
      return explanation(outcomeTag({ outcome }), help[outcome], requests({ outcome }, amount), ...sentences);
    });
}

/**
 * @param {View} view
 * @param {boolean} broken Whether to explain the notes that make a reply broken, or the others.
 */
function notes(view, broken) {
  return Object.keys(view.advice)
    .filter((note) => note in view.total.notes && view.broken_notes.includes(note) === broken)
    .map((note) => explanation(noteTag(note, view), view.advice[note], requests({ note }, view.total.notes[note])));
}

/** @param {View} view */
function finishes({ total }) {
  return Object.entries(FINISH_HELP)
    .filter(([finish]) => finish in total.finishes)
    .map(([finish, help]) => explanation(tag("warning", finish), help, requests({ finish }, total.finishes[finish])));
}

/** @param {View} view */
function showFindings({ findings, no_findings: noFindings, open }) {
  const items = findings.map(({ kind, text }) => el("li", "", text, " ", countLink({ finding: kind }, "List them")));
  fill(find("finding-list", HTMLElement), ...items);
  // Findings come from finished requests, so they must not call a frozen server healthy.
  const waiting = (open.phases.stalled ?? 0) + open.long_waits;
  const now = `No output is arriving for ${counted(waiting, "request")} in flight.`;
  fill(find("no-findings", HTMLElement), waiting ? now : items.length ? "" : noFindings);
  setOptions("finding", "Any finding", findings.map(({ kind }) => kind).sort());
}

/** @param {View} view */
export function showProblems(view) {
  showFindings(view);
  const entries = [
    ...happeningNow(view),
    ...outcomes(view, true),
    ...notes(view, true),
    ...notes(view, false),
    ...finishes(view),
    ...outcomes(view, false),
  ];
  const nothing = el("p", "nothing faint", "Nothing unusual happened in this period.");
  fill(find("note-list", HTMLElement), ...(entries.length ? entries : [nothing]));
}
