// Everything that waits for a decision.
import { nameOf } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href, jobPath, runPath } from "../lib/route.js";
import { useWorkspaceName } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Decision, useWhoGoesOn } from "../parts/decision.js";
import { Page } from "../parts/page.js";
import { Empty, Loaded } from "../parts/states.js";
import { Pager } from "../parts/table.js";

export function Decisions({ params }) {
  const list = ({ rows, total }) => html`
    ${!total && html`
      <${Empty} icon="approval" title="Nothing waits for a decision">
        Approvals and questions of runs and jobs appear here.
      <//>
    `}
    ${rows.map((item) => html`<${Decision} key=${item.id} item=${item}><${Place} item=${item} /><//>`)}
    <${Pager} total=${total} />
  `;
  return html`
    <${Page} narrow title="Decisions" about=${useWhoGoesOn()}>
      <${Loaded} live=${useLive("decisions", params)}>${list}<//>
    <//>
  `;
}

function Place({ item }) {
  const path = item.job_id
    ? jobPath(item.workspace_id, item.job_id)
    : runPath(item.workspace_id, item.conversation_id, item.run_id);
  return html`
    <p class="about">
      <a data-row href=${href(path)}>${item.job_id && "Job "}${nameOf(item.place)}</a>
      <span>${useWorkspaceName()(item.workspace_id)}</span>
      ${item.user && html`<span>${item.user}</span>`}
    </p>
  `;
}
