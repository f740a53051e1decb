// Steps as rows, each with a bar that shows when it ran. A run and a job both use this.
import { duration, now } from "../lib/format.js";
import { hrefWith } from "../lib/route.js";
import { html, useEffect, useState } from "../lib/ui.js";
import { Icon } from "./icon.js";
import { Status, toneOf } from "./values.js";

const LONGEST_IDLE_SHARE = 0.15;
const LONG_WAIT = 10; // Seconds.

/**
 * Maps a time to a share of the width. A wait of days would leave no room for the work around it, so a
 * long stretch in which only waits are open gets at most a small share.
 */
function timeScale(rows, endOf) {
  const times = [...new Set(rows.flatMap((row) => [row.start, endOf(row)]))].sort((a, b) => a - b);
  const index = new Map(times.map((time, at) => [time, at]));
  const opened = times.map(() => 0);
  for (const row of rows.filter((it) => !it.isWait)) {
    opened[index.get(row.start)] += 1;
    opened[index.get(endOf(row))] -= 1;
  }
  let open = 0;
  const gaps = times
    .slice(1)
    .map((time, at) => ({ seconds: time - times[at], isIdle: (open += opened[at]) <= 0 }));
  const work = gaps.reduce((sum, gap) => sum + (gap.isIdle ? 0 : gap.seconds), 0);
  const places = [0];
  for (const { seconds, isIdle } of gaps) {
    const isShortened = isIdle && work && seconds > LONG_WAIT;
    places.push(places.at(-1) + (isShortened ? Math.min(seconds, work * LONGEST_IDLE_SHARE) : seconds));
  }
  return (time) => places[index.get(time)] / (places.at(-1) || 1);
}

export function useClock(isTicking) {
  const [, setTick] = useState(0);
  useEffect(() => {
    const timer = isTicking && setInterval(() => setTick(now()), 1000);
    return () => clearInterval(timer);
  }, [isTicking]);
  return now();
}

/** A row has `key, icon, kind, title, text, depth, start, end, status, isWait`, and a list of `figures`. */
export function Waterfall({ rows, selected, headings }) {
  const clock = useClock(rows.some((row) => row.end == null));
  const endOf = (row) => Math.max(row.start, row.end ?? clock);
  useEffect(() => {
    document
      .querySelector(".split:has(.chosen) [data-row][aria-current=true]")
      ?.scrollIntoView({ block: "nearest" });
  }, []);
  const scale = timeScale(rows, endOf);
  const row = (it) => html`
    <${Row} key=${it.key} row=${it} end=${endOf(it)} scale=${scale} isSelected=${it.key === selected} />
  `;
  return html`
    <div class="card waterfall" style=${{ "--figures": headings.length + 1 }}>
      <div class="span heading" aria-hidden="true">
        <span>Step</span>
        <span class="track" />
        ${["Time", ...headings].map((it) => html`<span class="figure">${it}</span>`)}
      </div>
      <nav aria-label="Steps">${rows.map(row)}</nav>
    </div>
  `;
}

function Row({ row, end, scale, isSelected }) {
  const bar = { "--from": scale(row.start), "--length": scale(end) - scale(row.start) };
  const isPlain = !row.status || row.status === "completed";
  return html`
    <a
      class="span ${row.kind} is-${toneOf(row.status)}"
      data-row="select"
      href=${hrefWith({ step: row.key })}
      aria-current=${isSelected}
    >
      <span class="label" style=${{ "--depth": row.depth }}>
        <${Icon} name=${row.icon} />
        <b>${row.title}</b>
        ${!isPlain && html`<${Status} status=${row.status} />`}
        <span class="glimpse">${row.text}</span>
      </span>
      <span class="track"><i class="bar ${row.isWait ? "idle" : ""}" style=${bar} /></span>
      ${[end > row.start && duration(end - row.start), ...row.figures].map((it) => html`
        <span class="figure">${it}</span>
      `)}
    </a>
  `;
}

/** The pane beside a waterfall. In a narrow window it covers the lower part, once a step was chosen. */
export function StepPane({ isChosen, icon, title, status, children }) {
  return html`
    <aside class="card pane ${isChosen ? "chosen" : ""}" aria-label="Step">
      <header>
        <${Icon} name=${icon} /><h2>${title}</h2>${status && html`<${Status} status=${status} />`}
        <a class="button quiet" aria-label="Close the step" href=${hrefWith({ step: null })}>
          <${Icon} name="close" />
        </a>
      </header>
      <div class="stack">${children}</div>
    </aside>
  `;
}
