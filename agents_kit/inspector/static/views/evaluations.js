// The list of evaluations.
import { count, plural } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href, jobPath } from "../lib/route.js";
import { useWorkspaceName } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { TextFilter } from "../parts/filters.js";
import { Page } from "../parts/page.js";
import { Empty, Loaded } from "../parts/states.js";
import { Listing, TwoLines } from "../parts/table.js";
import { Status, Time } from "../parts/values.js";

const columns = (workspaceName) => [
  { title: "Evaluation", cell: (row) => html`<${TwoLines} first=${row.name} second=${scoresOf(row)} />` },
  { title: "Status", look: "status", cell: (row) => html`<${Outcome} ...${row} />` },
  { title: "Cases", look: "number optional", cell: (row) => row.variants[0] && count(row.variants[0].cases) },
  { title: "Workspace", look: "name optional", cell: (row) => workspaceName(row.workspace_id) },
  { title: "Changed", look: "time optional", cell: (row) => html`<${Time} at=${row.updated_at} />` },
];

/** Each scorer with its mean under each variant. */
function scoresOf({ variants }) {
  if (!variants.length) return "No scores yet. Open its job.";
  const means = (scorer) =>
    variants.map(({ name, scores }, index) => [
      index > 0 && ", ",
      html`<b>${scores[scorer].mean.toFixed(2)}</b>`,
      variants.length > 1 && html` <bdi>${name}</bdi>`,
    ]);
  const scorers = Object.keys(variants[0].scores);
  return scorers.map((it, index) => html`${index > 0 && " · "}<bdi>${it}</bdi>: ${means(it)}`);
}

function Outcome({ status, variants }) {
  const [errors, cases] = ["errors", "cases"].map((name) => variants.reduce((sum, it) => sum + it[name], 0));
  if (!errors) return html`<${Status} status=${status} />`;
  const [tone, label] = errors === cases ? ["bad", "All had errors"] : ["wait", plural(errors, "error")];
  return html`<span class="badge ${tone}"><i class="dot" />${label}</span>`;
}

const link = (row) =>
  href(row.has_scores ? `evaluations/${row.workspace_id}/${row.id}` : jobPath(row.workspace_id, row.id));

export function Evaluations({ params }) {
  const workspaceName = useWorkspaceName();
  const list = (data) => html`
    <${Listing} data=${data} columns=${columns(workspaceName)} link=${link}>
      <${Empty} icon="evaluations" title="No evaluations yet">
        Compare prompts or models on your cases with <code>agents_kit.evals.evaluate()</code>.
      <//>
    <//>
  `;
  return html`
    <${Page} title="Evaluations">
      <div class="cluster" role="search"><${TextFilter} label="Search evaluations" params=${params} /></div>
      <${Loaded} live=${useLive("evaluations", params, { every: 2000 })}>${list}<//>
    <//>
  `;
}
