// A job's steps and history, and the orders that it can be given.
import { post } from "../lib/api.js";
import { count, dateTime, duration, nameOf } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href } from "../lib/route.js";
import { useSession, useWorkspaceName } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Decision } from "../parts/decision.js";
import { DialogButton, Field } from "../parts/dialog.js";
import { StatusFilter, TextFilter } from "../parts/filters.js";
import { Page } from "../parts/page.js";
import { Callout, Empty, Loaded } from "../parts/states.js";
import { NoMatch, Pager } from "../parts/table.js";
import { Facts, Status } from "../parts/values.js";
import { useClock, Waterfall } from "../parts/waterfall.js";
import { ICONS, JobPane, JobStep, titleOf } from "./job-step.js";

const STEPS_PER_PAGE = 100;
const isOver = (job) => ["completed", "failed", "cancelled"].includes(job.status);

/** A step that goes on has no end. One that lacks a process is shown without a time. */
function endOf(step, job) {
  if (step.ended_at) return step.ended_at;
  if (isOver(job)) return job.updated_at;
  return ["running", "waiting"].includes(step.status) ? null : step.started_at;
}

function rowOf(step, job) {
  return {
    ...step,
    key: String(step.id),
    kind: step.kind === "prompt" ? "model" : step.kind === "step" ? "tool" : step.kind,
    icon: ICONS[step.kind],
    title: titleOf(step),
    text: step.status === "completed" ? "" : step.error?.message,
    start: step.started_at,
    end: endOf(step, job),
    isWait: !["step", "prompt"].includes(step.kind) || step.status === "waiting",
    figures: [step.attempts > 1 && step.attempts],
  };
}

export function Job({ path, params }) {
  const live = useLive(path, { q: params.q, status: params.status, offset: params.offset });
  return html`
    <${Loaded} live=${live}>${(data) => html`<${Overview} path=${path} params=${params} data=${data} />`}<//>
  `;
}

function Overview({ path, params, data }) {
  const { job, statuses, in_doubt, pending, needs_process } = data;
  const clock = useClock(!isOver(job));
  const figures = {
    Workflow: job.workflow,
    Workspace: useWorkspaceName()(job.workspace_id),
    Steps: count(Object.values(statuses).reduce((a, b) => a + b, 0)),
    Time: duration((isOver(job) ? job.updated_at : clock) - job.created_at),
    Started: dateTime(job.created_at),
    "Goes on": job.wake_at && dateTime(job.wake_at),
  };
  const orders = !useSession().read_only && html`<${Orders} path=${path} ...${data} />`;
  return html`
    <${Page}
      title=${nameOf(job)}
      trail=${[["Jobs", href("jobs")]]}
      badge=${html`<${Status} status=${job.status} />`}
      actions=${orders}
    >
      <${Facts} large items=${figures} />
      ${job.error && html`
        <${Callout} tone=${statuses.unknown ? "unknown" : "bad"} title="${job.error.kind}:">
          ${job.error.message}
        <//>
      `}
      ${needs_process && html`
        <${Callout} tone="wait" title="No process is running this.">
          It goes on when its program resumes it, or a worker that has its workflow starts.
        <//>
      `}
      ${in_doubt.length > 0 &&
      html`<${Callout} tone="unknown" title="Outcome unknown:">${in_doubt.join(", ")} stopped half-way.<//>`}
      ${pending.map((item) => html`<${Decision} key=${item.id} item=${item} />`)}
      <div class="cluster" role="search">
        <${TextFilter} label="Search steps" params=${params} />
        <${StatusFilter} counts=${statuses} params=${params} />
      </div>
      <div class="split">
        <div class="stack"><${Steps} params=${params} ...${data} /></div>
        ${params.step
          ? html`<${JobStep} path="${path}/steps/${params.step}" job=${job} />`
          : html`<${JobPane} ...${data} />`}
      </div>
    <//>
  `;
}

function Steps({ params, job, steps, total, statuses }) {
  if (!Object.keys(statuses).length)
    return html`<${Empty} icon="jobs" title="No steps">This job has not taken a step.<//>`;
  if (!steps.length) return html`<${NoMatch} />`;
  return html`
    <${Waterfall}
      rows=${steps.map((step) => rowOf(step, job))}
      selected=${params.step}
      headings=${["Tries"]}
    />
    <${Pager} total=${total} size=${STEPS_PER_PAGE} />
  `;
}

function Orders({ path, job, can_retry, awaited_signals, statuses }) {
  const order = (name) => (fields) => post(`${path}/${name}`, fields);
  const signal = html`
    <${DialogButton} label="Send a signal" icon="signal" confirm="Send" action=${order("signal")}>
      <${Field} label="Name">
        <input name="name" list="signals" defaultValue=${awaited_signals[0] ?? ""} required />
      <//>
      <datalist id="signals">${awaited_signals.map((name) => html`<option value=${name} />`)}</datalist>
      <${Field} label="Payload (optional), as JSON"><textarea class="mono" name="payload" rows="4" /><//>
    <//>
  `;
  const retry = html`
    <${DialogButton} label="Retry" icon="retry" confirm="Retry the job" action=${order("retry")}>
      <p>What failed runs again, in a process that has this workflow. Finished steps keep their results.</p>
      ${statuses.unknown && html`
        <${Callout} tone="unknown">
          A step whose outcome is unknown runs again too, so its effect may happen twice.
        <//>
      `}
    <//>
  `;
  const cancel = html`
    <${DialogButton} label="Cancel" confirm="Cancel the job" danger action=${order("cancel")}>
      <p>This ends the job for good, with its children and prompts. What its steps have done stays done.</p>
    <//>
  `;
  return [!isOver(job) && signal, can_retry && retry, !isOver(job) && cancel];
}
