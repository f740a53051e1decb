// An approval or a question, with the means to decide it.
import { post } from "../lib/api.js";
import { sentence } from "../lib/format.js";
import { useAction } from "../lib/live.js";
import { useSession } from "../lib/session.js";
import { html, useState } from "../lib/ui.js";
import { DialogButton, Field, fieldsOf } from "./dialog.js";
import { Select } from "./filters.js";
import { Icon } from "./icon.js";
import { Fault } from "./states.js";
import { Json, Names, Text } from "./values.js";

export function Decision({ item, children }) {
  const { read_only } = useSession();
  return html`
    <article class="card decision stack" aria-label=${sentence(item.kind)}>
      <header><${Icon} name=${item.kind} /><${Text} text=${item.title} /></header>
      ${children}
      ${item.kind === "approval" && item.arguments && html`<${Json} whole text=${item.arguments} />`}
      ${item.schema &&
      html`<p class="muted">The answer is JSON that meets this schema:</p><${Json} text=${item.schema} />`}
      ${item.approvers && html`<p class="muted">Who may decide: <${Names} names=${item.approvers} /></p>`}
      ${read_only
        ? html`<p class="muted">A read-only inspector cannot decide.</p>`
        : html`<${Choices} item=${item} />`}
    </article>
  `;
}

function Choices({ item }) {
  const [by, setBy] = useState(item.approvers?.[0]);
  const decide = (type, fields) => post(`decisions/${item.id}`, { type, by, ...fields });
  const isApproval = item.kind === "approval";
  const { run, busy, error } = useAction(({ remember, text }) =>
    isApproval ? decide("allow", { remember: remember || null }) : decide("submit", { text }),
  );
  function onSubmit(event) {
    event.preventDefault();
    run(fieldsOf(event.target));
  }
  return html`
    <div class="choices">
      <form onSubmit=${onSubmit}>
        ${by && html`
          <${Select}
            label="In the name of"
            value=${by}
            options=${item.approvers.map((name) => [name, `As ${name}`])}
            onChange=${setBy}
          />
        `}
        ${isApproval
          ? html`<${Remember} item=${item} />`
          : html`<input name="text" aria-label="Answer" placeholder="Your answer" required />`}
        <button class="button primary" disabled=${busy}>${isApproval ? "Allow" : "Answer"}</button>
      </form>
      <${DialogButton}
        label=${isApproval ? "Deny" : "Decline"}
        confirm=${isApproval ? "Deny the call" : "Decline to answer"}
        danger
        action=${(fields) => decide("deny", fields)}
      >
        <b><${Text} text=${item.title} /></b>
        ${isApproval && item.arguments && html`<${Json} text=${item.arguments} />`}
        ${by && html`<p class="muted">In the name of <bdi>${by}</bdi>.</p>`}
        <${Field} label="Reason (optional), which the model or the workflow is told"><input name="text" /><//>
      <//>
    </div>
    <${Fault} error=${error} />
  `;
}

function Remember({ item }) {
  return (
    item.tool &&
    html`
    <select name="remember" aria-label="Remember">
      <option value="">Only this call</option>
      <option value="conversation">Always in this ${item.job_id ? "job" : "conversation"}</option>
      ${item.user && html`<option value="user">Always for this user</option>`}
      <option value="workspace">Always in this workspace</option>
    </select>
  `
  );
}

/** Who goes on with a run once it is decided. */
export function useWhoGoesOn() {
  const { has_worker, can_run } = useSession();
  if (has_worker) return "A worker is online, and goes on with a run once it is decided.";
  if (can_run) return "A run goes on in this inspector once it is decided.";
  return "A decision is only recorded. The run goes on when its program resumes it, or a worker starts.";
}
