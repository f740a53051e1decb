// All that is stored about one step of a run.
import { count, dateTime, dollars, duration } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href, runPath } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Tabs } from "../parts/filters.js";
import { Parts } from "../parts/message.js";
import { Section } from "../parts/page.js";
import { Callout, Loaded } from "../parts/states.js";
import { Facts, Fold, Json, labelOf, Text, Traceback } from "../parts/values.js";
import { StepPane } from "../parts/waterfall.js";
import { Requests } from "./request.js";

const WITH_REQUESTS = { model: "Reply", compaction: "Summary", stop: "Error" };

export function RunStep({ path, span, params, workspace }) {
  const stepPath = `${path}/steps/${span.key}`;
  // The timeline is live, so a step is asked for again only when its row has changed.
  const live = useLive(
    stepPath,
    { seen: `${span.status} ${span.end} ${span.attempts}` },
    { every: Infinity },
  );
  const ownTab = span.status !== "running" && WITH_REQUESTS[span.kind];
  const tabs = [
    ["step", ownTab],
    ["request", "Request"],
    ["changes", "What changed"],
  ];
  return html`
    <${StepPane} isChosen=${params.step} icon=${span.kind} title=${span.title} status=${span.status}>
      ${ownTab && html`<${Tabs} name="tab" label="Parts of the step" options=${tabs} params=${params} />`}
      ${
        ownTab && ["request", "changes"].includes(params.tab)
          ? html`<${Requests} path="${stepPath}/requests" onlyChanges=${params.tab === "changes"} />`
          : html`
            <${Loaded} live=${live}>
              ${(step) => html`<${Details} key=${step.key} step=${step} workspace=${workspace} />`}
            <//>
          `
      }
    <//>
  `;
}

function factsOf({ kind, start, end, usage, attempts, details }) {
  return {
    Started: dateTime(start),
    [kind === "model" ? "Time, with hooks and guardrails" : "Time"]: end > start && duration(end - start),
    "Input tokens": usage && count(usage.input_tokens),
    Cached: usage?.cached_tokens > 0 && count(usage.cached_tokens),
    "Output tokens": usage && count(usage.output_tokens),
    "Web searches": usage?.web_searches > 0 && count(usage.web_searches),
    Cost: usage && dollars(usage.cost),
    Starts: attempts > 1 && attempts,
    "Asked by": details.asked_by,
    "Decided by": details.by,
    "Tokens saved": details.tokens_saved,
  };
}

function Details({ step, workspace }) {
  const { message, result, hits, interaction, decision, decisions, traceback, data } = step.details;
  const given = step.details.arguments ?? interaction?.arguments;
  const section = (title, content) => html`<${Section} title=${title}>${content}<//>`;
  return html`
    ${step.status === "outcome_unknown" &&
    html`<${Callout} tone="unknown">It may or may not have had its effect. It was not run again.<//>`}
    ${message && html`<${Parts} message=${message} />`}
    ${!(message || result || hits) && step.text && html`<${Text} text=${step.text} />`}
    ${given && section("Arguments", html`<${Json} text=${given} />`)}
    ${result &&
    section(result.is_error ? "Error, as the model saw it" : "Result", html`<${Parts} message=${result} />`)}
    ${traceback && section("Traceback", html`<${Traceback} text=${traceback} />`)}
    ${decision && section("Decision", html`<${Json} text=${decision} />`)}
    ${data && data !== "{}" && section("Data", html`<${Json} text=${data} />`)}
    ${hits?.map((hit) => html`
      <${Fold} open summary=${html`<b>${hit.source_id}</b><span class="muted">${hit.location}</span>`}>
        <${Text} text=${hit.text} />
      <//>
    `)}
    ${decisions?.length > 0 && section("Audit trail", decisions.map(auditLine))}
    ${step.delegate && html`
      <a href=${href(runPath(workspace, step.delegate.conversation_id, step.delegate.run_id))}>
        Open the delegate's run
      </a>
    `}
    <${Facts} items=${factsOf(step)} />
  `;
}

const auditLine = ({ decision, by, reason }) => html`
  <p>
    <b>${decision === "escalate" ? "Asked for" : labelOf(decision)}</b> by <bdi>${by}</bdi>
    ${reason && html`<span class="muted">: ${reason}</span>`}
  </p>
`;
