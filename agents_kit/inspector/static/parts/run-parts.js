// What both a conversation and a timeline show of a run.
import { post } from "../lib/api.js";
import { useLive } from "../lib/live.js";
import { conversationPath, go, href, runPath } from "../lib/route.js";
import { useSession } from "../lib/session.js";
import { html } from "../lib/ui.js";
import { Decision } from "./decision.js";
import { DialogButton, Field } from "./dialog.js";
import { Callout, Loaded } from "./states.js";
import { Names } from "./values.js";

export const isOpen = (run) => ["running", "waiting", "failed", "interrupted"].includes(run.status);

export function RunNotices({ run, conversation }) {
  const unknown = [...new Set(run.unknown_outcomes)].join(", ");
  const isDecided = run.status === "waiting" && !run.pending.length;
  return html`
    ${
      unknown &&
      html`<${Callout} tone="unknown" title="Outcome unknown: ${unknown}.">
      The call started, but its result was never stored. Check whether it had its effect before you repeat it.
    <//>`
    }
    ${run.error && html`<${Callout} tone="bad" title="${run.error.kind}:">${run.error.message}<//>`}
    ${
      run.status === "interrupted" &&
      html`<${Callout} tone="wait" title="No process is running this.">
      It goes on when its program resumes it, or a worker starts.
    <//>`
    }
    ${isDecided &&
    html`<${Callout} title="Decided.">The run goes on when its program or a worker resumes it.<//>`}
    ${!conversation.delegated_by &&
    run.pending.map((item) => html`<${Decision} key=${item.id} item=${item} />`)}
  `;
}

export function ForkButton({ run, conversation }) {
  if (!useSession().can_run || conversation.delegated_by) return null;
  const path = `${runPath(conversation.workspace_id, conversation.id, run.id)}/fork`;
  async function fork({ text, model, instructions, usual }) {
    const edited = instructions === usual ? null : instructions;
    const made = await post(path, { text, model: model || null, instructions: edited });
    go(href(conversationPath(made.workspace_id, made.conversation_id)));
  }
  return html`
    <${DialogButton} label="Fork here and try again" icon="fork" confirm="Fork and run" action=${fork}>
      <p class="muted">A new conversation gets the history before this run. The original stays as it is.</p>
      <${Field} label="Prompt"><textarea name="text" rows="4" defaultValue=${run.prompt} /><//>
      <${Field} label="Another model (optional)">
        <input name="model" placeholder=${run.model ?? "provider/model"} />
      <//>
      <${ForkSettings} path=${path} />
    <//>
  `;
}

/** The hidden copy of the instructions tells whether they were edited. */
function ForkSettings({ path }) {
  const settings = ({ instructions, is_served, real_tools }) => html`
    <${Field} label="Instructions"><textarea name="instructions" rows="6" defaultValue=${instructions} /><//>
    <textarea name="usual" hidden defaultValue=${instructions} />
    <p class="muted">
      ${is_served ? "Tools are served as in the evaluation's case." : "Tools run for real."}
      ${real_tools.length > 0 && html` These run for real: <${Names} names=${real_tools} />.`}
    </p>
  `;
  return html`<${Loaded} live=${useLive(path, {}, { every: Infinity })}>${settings}<//>`;
}

export function AbortButton({ run, conversation }) {
  if (useSession().read_only || conversation.delegated_by || !run || !isOpen(run)) return null;
  const abort = () => post(`${runPath(conversation.workspace_id, conversation.id, run.id)}/abort`);
  return html`
    <${DialogButton} label="Abort" confirm="Abort the run" danger action=${abort}>
      <p>This ends the run, in whichever process it is, and withdraws what it waits for.</p>
    <//>
  `;
}
