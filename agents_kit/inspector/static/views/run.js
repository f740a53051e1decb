// A run as a timeline, with the chosen step beside it.
import { compact, count, dateTime, dollars, duration, nameOf, tokensOf } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { conversationPath, href } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Page } from "../parts/page.js";
import { AbortButton, ForkButton, RunNotices } from "../parts/run-parts.js";
import { Loaded } from "../parts/states.js";
import { Facts, Status } from "../parts/values.js";
import { useClock, Waterfall } from "../parts/waterfall.js";
import { RunStep } from "./run-step.js";

const WAITS = ["approval", "question", "recovery", "retry", "delegate"];

function rowOf(span) {
  const usage = span.usage;
  return {
    ...span,
    icon: span.kind,
    depth: span.key.split(".").length - 1,
    isWait: WAITS.includes(span.kind),
    figures: [usage && compact(tokensOf(usage)), usage && dollars(usage.cost)],
  };
}

export function Run({ path, params }) {
  return html`
    <${Loaded} live=${useLive(path)}>
      ${(data) => html`<${Timeline} path=${path} params=${params} ...${data} />`}
    <//>
  `;
}

function Timeline({ path, params, conversation, run, spans }) {
  const trail = [
    ["Conversations", href("conversations")],
    [nameOf(conversation), href(conversationPath(conversation.workspace_id, conversation.id))],
  ];
  const subject = { run, conversation };
  const actions = html`<${AbortButton} ...${subject} /><${ForkButton} ...${subject} />`;
  const selected = spans.find((it) => it.key === params.step) ?? mostTelling(spans);
  const unknown = spans.filter((it) => it.status === "outcome_unknown").map((it) => it.title);
  return html`
    <${Page}
      title=${run.prompt.slice(0, 200) || "Run"}
      trail=${trail}
      badge=${html`<${Status} status=${run.status} />`}
      actions=${actions}
    >
      <${Figures} run=${run} />
      <${RunNotices} conversation=${conversation} run=${{ ...run, unknown_outcomes: unknown }} />
      <div class="split">
        <${Waterfall} rows=${spans.map(rowOf)} selected=${selected.key} headings=${["Tokens", "Cost"]} />
        <${RunStep} path=${path} span=${selected} params=${params} workspace=${conversation.workspace_id} />
      </div>
    <//>
  `;
}

const mostTelling = (spans) =>
  spans.find((it) => it.status === "outcome_unknown") ?? spans.find((it) => it.kind === "model") ?? spans[0];

function Figures({ run }) {
  const failed = run.failed_calls ? ` (${count(run.failed_calls)} failed)` : "";
  const goesOn = ["running", "waiting"].includes(run.status);
  const clock = useClock(goesOn);
  const items = {
    Time: duration((goesOn ? clock : run.updated_at) - run.started_at),
    "Model calls": count(run.model_calls + run.failed_calls) + failed,
    "Tool calls": count(run.tool_calls),
    "Web searches": run.usage.web_searches > 0 && count(run.usage.web_searches),
    "Web fetches": run.usage.web_fetches > 0 && count(run.usage.web_fetches),
    Tokens: count(tokensOf(run.usage)),
    Cost: dollars(run.usage.cost),
    Started: dateTime(run.started_at),
  };
  return html`<${Facts} large items=${items} />`;
}
