// The list of conversations.
import { compact, count, dollars, nameOf, plural, tokensOf } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { conversationPath, href } from "../lib/route.js";
import { useSession, useWorkspaceName } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { StatusFilter, Tabs, TextFilter, TimeFilter, useListParams } from "../parts/filters.js";
import { Icon } from "../parts/icon.js";
import { Page } from "../parts/page.js";
import { Callout, Empty, Loaded } from "../parts/states.js";
import { Listing, TwoLines } from "../parts/table.js";
import { Status, Time } from "../parts/values.js";

const columns = (workspaceName) => [
  { title: "Conversation", cell: (row) => html`<${TwoLines} first=${nameOf(row)} second=${row.prompt} />` },
  { title: "Status", look: "status", cell: (row) => html`<${Statuses} row=${row} />` },
  { title: "User", look: "name optional", cell: (row) => row.user },
  { title: "Workspace", look: "name optional", cell: (row) => workspaceName(row.workspace_id) },
  { title: "Runs", look: "number spare", cell: (row) => count(row.runs) },
  { title: "Tokens", look: "number spare", cell: (row) => compact(tokensOf(row.usage)) },
  { title: "Cost", look: "number optional", cell: (row) => dollars(row.usage.cost) },
  { title: "Active", look: "time optional", cell: (row) => html`<${Time} at=${row.updated_at} />` },
];

const Statuses = ({ row }) => html`
  <span class="cluster">
    <${Status} status=${row.status} />${row.unknown_outcomes > 0 && html`<${Status} status="unknown" />`}
  </span>
`;

function Origins({ counts, params }) {
  const options = [
    ["", plural(counts.others, "conversation")],
    ["jobs", `${count(counts.jobs)} made by jobs`],
  ];
  return html`<${Tabs} name="origin" label="Made by" options=${options} params=${params} />`;
}

export function Conversations({ params }) {
  const live = useLive("conversations", useListParams(params));
  const workspaceName = useWorkspaceName();
  const chat = html`
    <a class="button primary" href=${href("chat", { workspace: params.workspace })}>
      <${Icon} name="plus" />New chat
    </a>
  `;
  const list = (data) => html`
    <div class="cluster apart">
      ${data.total + Object.keys(data.statuses).length > 0 &&
      html`<${StatusFilter} counts=${data.statuses} params=${params} />`}
      ${(data.origins?.jobs > 0 || (data.origins && params.origin)) &&
      html`<${Origins} counts=${data.origins} params=${params} />`}
    </div>
    ${!data.complete && html`
      <${Callout} role="status" title="Still reading.">
        ${count(data.unread)} older conversations are to come.
      <//>
    `}
    <${Listing}
      data=${data}
      columns=${columns(workspaceName)}
      link=${(row) => href(conversationPath(row.workspace_id, row.id))}
    >
      <${Empty} icon="conversations" title="No conversations yet">
        They appear here as soon as a program prompts this agent.
      <//>
    <//>
  `;
  return html`
    <${Page} title="Conversations" actions=${useSession().can_run && chat}>
      <div class="cluster" role="search">
        <${TextFilter} label="Search names, prompts, replies and run ids" params=${params} />
        <${TextFilter}
          name="user"
          label="User"
          icon="prompt"
          params=${params}
          suggestions=${live.data?.users}
        />
        <${TimeFilter} params=${params} />
      </div>
      <${Loaded} live=${live}>${list}<//>
    <//>
  `;
}
