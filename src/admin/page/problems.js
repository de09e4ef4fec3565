// Explains the period's errors and notes.

/** @import {View} from "./types.js" */
import { countLink } from "./choices.js";
import { el, fill, find } from "./dom.js";
import { count, counted } from "./format.js";
import { FINISH_HELP, describeCause, explanation, noteTag, outcomeTag, tag } from "./parts.js";

/**
 * @param {Record<string, string>} filter
 * @param {number} amount
 */
function requests(filter, amount) {
  return countLink(filter, counted(amount, "request"));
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
      const sentences = causes
        .filter(([cause]) => cause.outcome === outcome)
        .map(([cause, times]) => el("p", "cause", `${count(times)} × ${describeCause(cause)}`));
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
export function showProblems(view) {
  const entries = [
    ...outcomes(view, true),
    ...notes(view, true),
    ...notes(view, false),
    ...finishes(view),
    ...outcomes(view, false),
  ];
  const nothing = el("p", "nothing faint", "No request that ended in this period had an error or a note.");
  fill(find("note-list", HTMLElement), ...(entries.length ? entries : [nothing]));
}
