// Where the time went: in all, and over time with the changes marked.

/** @import {View} from "./types.js" */
import { Chart } from "./chart.js";
import { el, fill, find } from "./dom.js";
import { percent, roundTime, time } from "./format.js";

/** In the order in which a request meets them. */
const PARTS = ["proxy", "upload", "load", "queue", "prefill", "decode", "paused", "client", "unknown"];
/** A smaller part gets no place. */
const MIN_SHARE = 0.005;

const chart = new Chart("A request's time", {
  shape: "bars",
  height: 130,
  series: PARTS.map((part) => ({
    name: part,
    tone: `part-${part}`,
    value({ time: parts, requests }) {
      const seconds = parts.find(([name]) => name === part)?.[1];
      return seconds ? (1000 * seconds) / requests : null;
    },
  })),
  axis: roundTime,
  exact: time,
  marks: ({ changes }) => changes.map(({ at }) => Date.parse(at)),
});
find("time-chart", HTMLElement).append(chart.element);

/** @param {View} view */
export function showTime(view) {
  const { total, changes } = view;
  find("time", HTMLElement).hidden = total.requests === 0;
  const all = total.time.reduce((sum, [, seconds]) => sum + seconds, 0);
  const keys = total.time
    .filter(([, seconds]) => seconds > all * MIN_SHARE)
    .map(([part, seconds]) => el("span", `key part-${part}`, `${part} ${time(seconds * 1000)}, ${percent(seconds, all)}`));
  fill(find("time-shares", HTMLElement), ...keys);
  chart.show(view);
  fill(find("change-list", HTMLElement), ...changes.map(({ text }) => el("li", "", text)));
}
