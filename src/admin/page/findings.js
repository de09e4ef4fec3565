// The answer that the page opens with: what is wrong, since when, and what to change.

/** @import {Alert, Finding, View} from "./types.js" */
import { countLink, setOptions } from "./choices.js";
import { requestLink } from "./detail.js";
import { el, fill, find } from "./dom.js";
import { counted } from "./format.js";

/**
 * Makes each span id in a text a link to its request.
 * @param {string} text
 */
function linked(text) {
  return text.split(/(?<=request )([0-9a-f]{16})\b/).map((part, index) => (index % 2 ? requestLink(part) : part));
}

/** @param {string} advice */
function remedy(advice) {
  // No line may break inside a flag.
  const words = advice.split(/(--\S+)/).map((part, index) => (index % 2 ? el("span", "flag", part) : part));
  return advice ? [el("p", "", el("strong", "", "What to change: "), ...words)] : [];
}

/** @param {Finding} finding */
function findingItem({ kind, requests, wording }) {
  return el(
    "li",
    "",
    el("p", "summary", wording.summary),
    ...remedy(wording.advice),
    el("p", "faint", ...linked(wording.evidence), " ", countLink({ finding: kind }, `List the ${counted(requests, "request")}`)),
  );
}

/** @param {Alert} alert */
function alertItem({ phase, summary, advice }) {
  return el("li", "", el("p", "summary", summary), el("p", "faint", advice, " ", countLink({ phase }, "List them")));
}

/** @param {View} view */
export function showFindings({ findings, alerts, no_findings: noFindings, open }) {
  const [list, alertList] = [find("finding-list", HTMLElement), find("alert-list", HTMLElement)];
  fill(list, ...findings.map(findingItem));
  fill(alertList, ...alerts.map(alertItem));
  // A server that gives nothing now matters more than what it did before.
  alertList.classList.toggle("first", !open.phases.reasoning && !open.phases.answering);
  fill(find("no-findings", HTMLElement), findings.length || alerts.length ? "" : noFindings);
  setOptions("finding", "Any finding", findings.map(({ kind }) => kind).sort());
}
