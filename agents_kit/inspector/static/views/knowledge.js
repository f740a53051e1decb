// The sources that an agent can draw on, and the search box over their passages.
import { count, plural, sentence } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { conversationPath, href, setFilters } from "../lib/route.js";
import { useWorkspaceName } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Select, Tabs, TextFilter } from "../parts/filters.js";
import { Icon } from "../parts/icon.js";
import { Page } from "../parts/page.js";
import { Empty, Loaded } from "../parts/states.js";
import { Listing, TwoLines } from "../parts/table.js";
import { Hits } from "./hits.js";
import { sourceHref } from "./source.js";

const MODES = [
  ["", "Words and meaning"],
  ["text", "Words only"],
  ["vector", "Meaning only"],
];

const columns = (workspaceName) => [
  {
    title: "Source",
    cell: (row) => html`<${TwoLines} first=${row.source_id} second=${row.warning ?? row.title} />`,
  },
  {
    title: "",
    look: "name",
    cell: (row) => row.warning && html`<span class="badge wait"><${Icon} name="warning" />Warning</span>`,
  },
  {
    title: "Scope",
    look: "name optional",
    cell: (row) => (row.scope === "workspace" ? workspaceName(row.scope_id) : sentence(row.scope)),
  },
  { title: "Collection", look: "name optional", cell: (row) => row.collection },
  { title: "Passages", look: "number optional", cell: (row) => count(row.passages) },
];

export function Knowledge({ params }) {
  const trail = params.conversation
    ? [["Conversation", href(conversationPath(params.workspace, params.conversation))]]
    : [];
  return html`
    <${Page}
      title="Knowledge"
      trail=${trail}
      about=${params.conversation && "What one conversation can see, its own and its user's included."}
    >
      <div class="cluster" role="search">
        <${TextFilter} label="Search the passages, as the agent would" params=${params} />
        <${Select}
          label="Search by"
          value=${params.mode}
          options=${MODES}
          onChange=${(mode) => setFilters({ mode })}
        />
      </div>
      ${params.q?.trim() ? html`<${Hits} params=${params} />` : html`<${Sources} params=${params} />`}
    <//>
  `;
}

function Sources({ params }) {
  const workspaceName = useWorkspaceName();
  const list = (data) => html`
    ${
      data.sources > 0 &&
      html`
      <div class="cluster apart">
        <${Tabs} name="status" label="Sources" params=${params} options=${[
          ["", plural(data.sources, "source")],
          ["warning", `${count(data.warnings)} with a warning`],
        ]} />
        <${TextFilter} name="name" label="Filter by name" params=${params} />
      </div>
    `
    }
    <${Listing}
      data=${data}
      columns=${columns(workspaceName)}
      link=${(row) => sourceHref(row.partition, row.source_id)}
    >
      <${Empty} icon="knowledge" title="No knowledge here">
        Add some with <code>workspace.ingest_knowledge()</code> or <code>agents-kit ingest</code>.
      <//>
    <//>
  `;
  return html`
    <${Loaded} live=${useLive("knowledge", { ...params, q: params.name }, { every: 3000 })}>${list}<//>
  `;
}
