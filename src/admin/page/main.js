// Fetches the view once a second and hands it to the page's parts.

/** @import {View} from "./types.js" */
import { showCacheMisses } from "./cache.js";
import { LIST_FILTERS, choices, onChoice, setOptions } from "./choices.js";
import { follow, followedSessionId, followedSpanId, onViewWanted } from "./detail.js";
import { fill, find, printable } from "./dom.js";
import { instructions } from "./empty.js";
import { showFigures } from "./figures.js";
import { showFindings } from "./findings.js";
import { clock, sentence } from "./format.js";
import { showLists } from "./lists.js";
import { showProblems } from "./problems.js";
import { showTime } from "./shares.js";
import { showTimeline } from "./timeline.js";
import { showUnmeasured } from "./unmeasured.js";

const INTERVAL_MS = 1000;
const TIMEOUT_MS = 10_000;
const DEFAULT_PERIOD_SECONDS = 300;

/** @type {View | null} */
let shown = null;
/** @type {number | undefined} When the process began that this page first met. */
let firstStart;
let paused = false;
let timer = 0;
let latest = 0;
let shownProxies = "";

/**
 * @param {string} text
 * @param {string} tone
 */
function setStatus(text, tone) {
  const status = find("status", HTMLElement);
  fill(status, text);
  status.className = `key ${tone}`;
  document.body.classList.toggle("stale", tone === "bad");
}

/** @param {string} text */
function setNotice(text) {
  fill(find("notice", HTMLElement), text);
}

/**
 * Says so when the figures reach less far back than the chosen period.
 * @param {View} view
 */
function describeStart({ started_ms: started, now_ms: now }) {
  const period = 1000 * Number(choices.get("window") ?? DEFAULT_PERIOD_SECONDS);
  const verb = started === firstStart ? "started" : "restarted";
  return now - started < period ? `streamtap ${verb} at ${clock(started)} UTC, so its history begins there.` : "";
}

/** @param {View} view */
function show(view) {
  shown = view;
  firstStart ??= view.started_ms;
  setNotice(describeStart(view));
  document.title = printable(`streamtap on ${view.instance}`);
  fill(find("instance", HTMLElement), view.instance);
  find("simulated", HTMLElement).hidden = !view.simulated;
  setOptions("model", "All models", view.models);
  setOptions("proxy", "All proxies", view.proxies.map(({ name }) => name));

  find("empty", HTMLElement).hidden = !view.idle;
  find("traffic", HTMLElement).hidden = view.idle;
  if (shownProxies !== JSON.stringify(view.proxies)) {
    shownProxies = JSON.stringify(view.proxies);
    fill(find("how", HTMLElement), ...view.proxies.map(instructions));
  }
  showFindings(view);
  showTime(view);
  showFigures(view);
  showCacheMisses(view);
  showTimeline(view);
  showLists(view);
  showProblems(view);
  showUnmeasured(view);
  follow(view);
}

/**
 * @param {Record<string, string>} extra Parameters beyond the viewer's choices.
 * @returns {Promise<View | string | null>} A string says why the page was refused.
 */
async function fetchView(extra) {
  const query = new URLSearchParams([...choices, ...Object.entries(extra)]);
  try {
    const response = await fetch(`page/view.json?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (response.status === 403) return (await response.text()).trim();
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

async function refresh() {
  clearTimeout(timer);
  const own = ++latest;
  const frozen = paused ? shown : null;
  const view = await fetchView({
    session: followedSessionId(),
    follow: followedSpanId(),
    ...(frozen && { since: String(frozen.since), until: String(frozen.until) }),
  });
  if (own !== latest) return;
  if (!paused && !document.hidden) timer = setTimeout(refresh, INTERVAL_MS);
  if (!view) {
    setStatus(paused ? "No connection" : "No connection, retrying", "bad");
    return;
  }
  if (typeof view === "string") {
    setStatus("Refused", "bad");
    setNotice(sentence(view));
    return;
  }
  setStatus(paused ? "Paused" : "Live", paused ? "waiting" : "good");
  show(frozen ? { ...frozen, recent: view.recent, session: view.session, follow: view.follow, followed: view.followed } : view);
}

const pause = find("pause", HTMLButtonElement);

/** @param {boolean} value */
function setPaused(value) {
  paused = value;
  fill(pause, paused ? "Resume" : "Pause");
  if (!paused) {
    refresh();
    return;
  }
  // A response that is still on its way is dropped too.
  latest++;
  clearTimeout(timer);
  setStatus("Paused", "waiting");
}

pause.addEventListener("click", () => setPaused(!paused));

// A paused page sorts and filters the requests that had ended when it was paused.
// Any other choice needs current figures, and so resumes.
onChoice((changed) => {
  if (changed.every((name) => [...LIST_FILTERS, "sort", "limit"].includes(name))) refresh();
  else setPaused(false);
});

onViewWanted(refresh);

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && !paused) refresh();
});

refresh();
