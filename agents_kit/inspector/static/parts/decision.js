// An approval or a question, with the means to decide it.
import { post } from "../lib/api.js";
import { sentence } from "../lib/format.js";
import { useAction } from "../lib/live.js";
import { useSession } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { DialogButton, Field, fieldsOf } from "./dialog.js";
import { Icon } from "./icon.js";
import { Fault } from "./states.js";
import { Json, Text } from "./values.js";

export function Decision({ item, children }) {
  return html`
    <article class="card decision stack" aria-label=${sentence(item.kind)}>
      <header><${Icon} name=${item.kind} /><${Text} text=${item.title} /></header>
      ${children}
      ${item.kind === "approval" && item.arguments && html`<${Json} whole text=${item.arguments} />`}
      ${item.schema &&
      html`<p class="muted">The answer is JSON that meets this schema:</p><${Json} text=${item.schema} />`}
      ${useSession().read_only
        ? html`<p class="muted">A read-only inspector cannot decide.</p>`
        : html`<${Choices} item=${item} />`}
    </article>
  `;
}

function Choices({ item }) {
  const decide = (type, fields) => post(`decisions/${item.id}`, { type, ...fields });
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
        ${isApproval
          ? html`<${Remember} item=${item} />`
          : html`<input name="text" aria-label="Answer" placeholder="Your answer" required />`}
        <button class="button primary" disabled=${busy}>${isApproval ? "Allow" : "Answer"}</button>
      </form>
      <${DialogButton}
        label=${isApproval ? "Deny" : "Decline"}
        confirm="Send refusal"
        danger
        action=${(fields) => decide("deny", fields)}
      >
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
