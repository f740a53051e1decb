// The list of workspaces.
import { count } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { TextFilter } from "../parts/filters.js";
import { Page } from "../parts/page.js";
import { Empty, Loaded } from "../parts/states.js";
import { Listing, TwoLines } from "../parts/table.js";
import { Time } from "../parts/values.js";
import { budgetOf } from "./spend.js";

const COLUMNS = [
  {
    title: "Workspace",
    cell: (row) =>
      html`<${TwoLines} first=${row.name} second=${[row.model, row.root].filter(Boolean).join(" · ")} />`,
  },
  { title: "Budget", look: "name wide optional", cell: budgetOf },
  { title: "Conversations", look: "time", cell: (row) => count(row.conversations) },
  { title: "Jobs", look: "number", cell: (row) => count(row.jobs) },
  {
    title: "Active",
    look: "time optional",
    cell: (row) => row.updated_at && html`<${Time} at=${row.updated_at} />`,
  },
];

export function Workspaces({ params }) {
  const list = (data) => html`
    <${Listing} data=${data} columns=${COLUMNS} link=${(row) => href("conversations", { workspace: row.id })}>
      <${Empty} icon="workspaces" title="No workspaces yet">
        A program makes one with <code>agent.workspace(name)</code>.
      <//>
    <//>
  `;
  return html`
    <${Page} title="Workspaces">
      <div class="cluster" role="search"><${TextFilter} label="Search workspaces" params=${params} /></div>
      <${Loaded} live=${useLive("workspaces", params, { every: 2000 })}>${list}<//>
    <//>
  `;
}
