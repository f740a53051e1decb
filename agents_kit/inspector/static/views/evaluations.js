// The list of evaluations.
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
  {
    title: "Evaluation",
    cell: (row) =>
      html`<${TwoLines} first=${row.name} second=${!row.has_scores && "No scores yet. Open its job."} />`,
  },
  { title: "Status", look: "status", cell: (row) => html`<${Status} status=${row.status} />` },
  { title: "Workspace", look: "name optional", cell: (row) => workspaceName(row.workspace_id) },
  { title: "Changed", look: "time optional", cell: (row) => html`<${Time} at=${row.updated_at} />` },
];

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
