// The list of jobs.
import { nameOf } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href, jobPath } from "../lib/route.js";
import { useWorkspaceName } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { StatusFilter, TextFilter, TimeFilter, useListParams } from "../parts/filters.js";
import { Page } from "../parts/page.js";
import { Empty, Loaded } from "../parts/states.js";
import { Listing, TwoLines } from "../parts/table.js";
import { Status, Time } from "../parts/values.js";

const columns = (workspaceName) => [
  {
    title: "Job",
    cell: (row) => html`
      <${TwoLines} first=${nameOf(row)} second=${row.error && `${row.error.kind}: ${row.error.message}`} />
    `,
  },
  {
    title: "Status",
    look: "status",
    cell: (row) => html`<${Status} status=${row.outcome_unknown ? "unknown" : row.status} />`,
  },
  { title: "Workflow", look: "name wide optional", cell: (row) => html`<code>${row.workflow}</code>` },
  { title: "Workspace", look: "name optional", cell: (row) => workspaceName(row.workspace_id) },
  { title: "Started", look: "time spare", cell: (row) => html`<${Time} at=${row.created_at} />` },
  { title: "Changed", look: "time optional", cell: (row) => html`<${Time} at=${row.updated_at} />` },
];

export function Jobs({ params }) {
  const workspaceName = useWorkspaceName();
  const list = (data) => html`
    ${Object.keys(data.statuses).length > 0 &&
    html`<${StatusFilter} counts=${data.statuses} params=${params} />`}
    <${Listing}
      data=${data}
      columns=${columns(workspaceName)}
      link=${(row) => href(jobPath(row.workspace_id, row.id))}
    >
      <${Empty} icon="jobs" title="No jobs yet">
        A program starts one with <code>workspace.start_workflow()</code>.
      <//>
    <//>
  `;
  return html`
    <${Page} title="Jobs">
      <div class="cluster" role="search">
        <${TextFilter} label="Search names, workflows and errors" params=${params} />
        <${TimeFilter} params=${params} />
      </div>
      <${Loaded} live=${useLive("jobs", useListParams(params))}>${list}<//>
    <//>
  `;
}
