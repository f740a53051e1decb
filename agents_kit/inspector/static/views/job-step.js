// The pane beside a job's steps: the chosen step, or else the job as a whole.
import { dateTime, duration, sentence } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href, runPath } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Section } from "../parts/page.js";
import { Loaded } from "../parts/states.js";
import { Facts, Fold, Json, Text, Traceback } from "../parts/values.js";
import { StepPane } from "../parts/waterfall.js";

export const ICONS = {
  step: "tool",
  prompt: "model",
  workflow: "jobs",
  map: "fork",
  sleep: "sleep",
  signal: "signal",
  value: "notice",
};
export const titleOf = (step) => (step.turn ? `${step.name} #${step.turn + 1}` : step.name);

export function JobStep({ path, job }) {
  const live = useLive(path);
  const step = live.data;
  return html`
    <${StepPane}
      isChosen
      icon=${ICONS[step?.kind ?? "step"]}
      title=${step ? titleOf(step) : "Step"}
      status=${step?.status}
    >
      <${Loaded} live=${live}>${() => html`<${Details} key=${step.id} step=${step} job=${job} />`}<//>
    <//>
  `;
}

function Details({ step, job }) {
  const facts = {
    Kind: sentence(step.kind),
    Started: dateTime(step.started_at),
    Time: step.ended_at && duration(step.ended_at - step.started_at),
    Tries: step.attempts > 0 && step.attempts,
    "Waits until": step.status === "waiting" && step.wake_at && dateTime(step.wake_at),
  };
  const failure = ({ kind, message, traceback }, index) => html`
    <${Fold}
      open=${index === step.failures.length - 1}
      summary=${html`<b>${kind}</b><span class="glimpse">${message}</span>`}
    >
      <${Text} text=${message} />${traceback && html`<${Traceback} text=${traceback} />`}
    <//>
  `;
  return html`
    ${step.result && html`<${Section} title="Result"><${Json} text=${step.result} /><//>`}
    ${step.failures.length > 0 &&
    html`<${Section} title="Failed tries"><div>${step.failures.map(failure)}</div><//>`}
    ${step.run_id &&
    html`<a href=${href(runPath(job.workspace_id, step.conversation_id, step.run_id))}>Open its run</a>`}
    <${Facts} items=${facts} />
  `;
}

export function JobPane({ arguments: given, result, traceback, events }) {
  const event = ({ at, kind, text }) =>
    html`<div><dt>${sentence(kind)}${text && `: ${text}`}</dt><dd>${dateTime(at)}</dd></div>`;
  return html`
    <aside class="card pane whole" aria-label="Job">
      <div class="stack">
        <${Section} title="Arguments"><${Json} text=${given} /><//>
        ${result && html`<${Section} title="Result"><${Json} text=${result} /><//>`}
        ${traceback && html`<${Section} title="Traceback"><${Traceback} text=${traceback} /><//>`}
        <${Section} title="History"><dl class="facts">${events.map(event)}</dl><//>
      </div>
    </aside>
  `;
}
