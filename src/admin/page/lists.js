// The lists of open and finished requests.

/** @import {View} from "./types.js" */
import { choices, choose, countLink, isListFiltered, setOptions } from "./choices.js";
import { openFinished, openUnfinished, whenFocusIsLost } from "./detail.js";
import { el, fill, find, printable } from "./dom.js";
import { DASH, clock, count, counted, percent, time } from "./format.js";
import { latency, modelOf, phaseTag, statusTags } from "./parts.js";
import { Rows } from "./rows.js";
import { bar, segmentsSoFar } from "./waterfall.js";

const openRows = new Rows(find("open-rows", HTMLTableSectionElement), find("open-list", HTMLElement));
const recentRows = new Rows(find("recent-rows", HTMLTableSectionElement), find("recent-list", HTMLElement));
whenFocusIsLost(() => recentRows.focus());
let recentScale = 0;

// Scrolling to the end of the list lengthens it, so that no request is a further click away.
const recentList = find("recent-list", HTMLElement);
recentList.addEventListener("scroll", () => {
  const isNearEnd = recentList.scrollTop + 2 * recentList.clientHeight >= recentList.scrollHeight;
  if (isNearEnd) find("recent-footer", HTMLElement).querySelector("button")?.click();
});

/** @param {string} model */
function modelCell(model) {
  const cell = el("td", "model", el("button", "", model));
  cell.title = printable(model);
  return cell;
}

/**
 * The time that a list's bars share as their full width. The longest tenth of the requests
 * is squeezed to fit, so that one outlier cannot shrink all the others to nothing.
 * @param {number[]} lengths
 */
function sharedScale(lengths) {
  return lengths.sort((a, b) => a - b)[Math.floor(lengths.length * 0.9)] ?? 0;
}

/**
 * Says how much of a list is shown, and offers the rest.
 * @param {number} shown
 * @param {number} matching
 */
function showMore(shown, matching) {
  if (shown >= matching) return [];
  const button = el("button", "link", "Show more");
  button.onclick = () => choose({ limit: String(shown * 4) });
  return [`The first ${count(shown)} of ${count(matching)} are listed. `, button, " "];
}

/** @param {View} view */
function showOpen(view) {
  const { open } = view;
  const phases = Object.entries(open.phases).map(([phase, amount]) =>
    countLink({ phase }, el("span", phase === "stalled" ? "bad" : "", `${count(amount)} ${phase}`)),
  );
  fill(find("open-summary", HTMLElement), ...phases);
  fill(find("open-footer", HTMLElement), ...showMore(open.requests.length, open.matching));
  fill(find("open-nothing", HTMLElement), open.count ? "No request in flight matches." : "No request is in flight.");

  const scale = Math.max(1000, sharedScale(open.requests.map((request) => request.age_ms)));
  openRows.show(
    open.requests.map((request) => {
      const cells = () => [
        modelCell(request.model ?? DASH),
        el("td", "", phaseTag(request)),
        el("td", "number", time(request.age_ms)),
        el("td", "", bar(segmentsSoFar(request), scale)),
      ];
      return { key: request.span_id, cells, open: () => openUnfinished(request) };
    }),
    view,
  );
}

/**
 * How many requests the period's counts say that the filters match, where they can tell.
 * @param {View} view
 */
function countedMatches({ total, findings }) {
  const [name, ...others] = [...choices.keys()].filter((key) => !["model", "proxy", "window", "sort", "phase", "limit"].includes(key));
  if (name === undefined) return total.requests;
  /** @type {Record<string, Record<string, number>>} */
  const counts = {
    outcome: { ...total.outcomes, error: total.errors, abandoned: total.abandoned },
    note: { ...total.notes, broken: total.broken },
    finish: total.finishes,
    finding: Object.fromEntries(findings.map(({ kind, requests }) => [kind, requests])),
  };
  return others.length ? 0 : (counts[name]?.[choices.get(name) ?? ""] ?? 0);
}

/** @param {View} view */
function showFilters({ total, recent, advice, outcome_help, verdicts, cache_misses: misses }) {
  const outcomes = ["error", "abandoned", ...Object.keys(outcome_help)];
  setOptions("outcome", "Any outcome", outcomes, { error: "Any error", abandoned: "Abandoned waits" });
  setOptions("note", "Any note", ["broken", ...Object.keys(advice)], { broken: "Broken replies" });
  setOptions("finish", "Any finish", Object.keys(total.finishes));
  setOptions("verdict", "Any prefix", verdicts);
  setOptions("miss", "Any cache miss", misses.map(({ title }) => title).sort());
  setOptions("label", "Any label", recent.labels);
  setOptions("client", "Any client", recent.clients);
}

/** @param {View} view */
function showRecent(view) {
  const { rows, matching } = view.recent;
  const dropped = countedMatches(view) - matching;
  const retention = dropped > 0 ? [`The page no longer holds ${counted(dropped, "older request")} of this period.`] : [];
  fill(find("recent-footer", HTMLElement), ...showMore(rows.length, matching), ...retention);
  const nothing = isListFiltered() ? "No request that the page still holds matches." : "No request ended in this period.";
  fill(find("recent-nothing", HTMLElement), nothing);

  // A finished request's row changes only with the scale, and a long list is slow to redraw.
  const fitting = sharedScale(rows.map(({ record }) => record.duration_ms));
  if (fitting > recentScale * 1.1 || fitting < recentScale * 0.9) recentScale = fitting;
  recentRows.show(
    rows.map((request) => {
      const { record } = request;
      const cells = () => [
        el("td", "faint widest", clock(record.start)),
        modelCell(modelOf(record)),
        el("td", "", el("div", "tags", ...statusTags(record, view))),
        el("td", "number wide", count(record.input_tokens)),
        el("td", "number wide", percent(record.cached_input_tokens, record.input_tokens)),
        el("td", "number wide", count(record.output_tokens, request.estimated)),
        el("td", "number wide", latency(request, "ttft_ms", "≥ ")),
        el("td", "number widest", time(record.tpot_ms)),
        el("td", "number widest", latency(request, "worst_gap_ms", "≥ ")),
        el("td", "number", time(record.duration_ms)),
        el("td", "", bar(request.segments, recentScale)),
      ];
      return { key: record.span_id, cells, open: () => openFinished(request, view) };
    }),
    recentScale,
  );
}

/** @param {View} view */
export function showLists(view) {
  showFilters(view);
  showOpen(view);
  showRecent(view);
}
