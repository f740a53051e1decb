// The first message of a new conversation.
import { post } from "../lib/api.js";
import { conversationPath, go, href } from "../lib/route.js";
import { useSession } from "../lib/session.js";
import { html, useEffect } from "../lib/ui.js";
import { Composer } from "../parts/composer.js";
import { Field } from "../parts/dialog.js";
import { Page } from "../parts/page.js";
import { Empty } from "../parts/states.js";

async function start({ text, workspace, user }) {
  const made = await post("conversations", { text, workspace, user: user || null });
  go(href(conversationPath(made.workspace_id, made.conversation_id)));
}

export function NewChat({ params }) {
  const { can_run, workspaces } = useSession();
  useEffect(() => document.querySelector(".composer textarea")?.focus(), []);
  const chosen = workspaces.find((it) => it.id === params.workspace) ?? workspaces[0];
  const form = html`
    <${Composer} send=${start}>
      <div class="cluster">
        <${Field} label="Workspace name">
          <input name="workspace" list="workspaces" defaultValue=${chosen?.name ?? "default"} required />
        <//>
        <${Field} label="As user (optional)"><input name="user" /><//>
        <datalist id="workspaces">${workspaces.map((it) => html`<option value=${it.name} />`)}</datalist>
      </div>
    <//>
  `;
  const advice = html`
    <${Empty} icon="conversations" title="A chat needs your agent">
      Start the inspector as <code>agents-kit inspect app:make_agent</code>, without <code>--read-only</code>.
    <//>
  `;
  return html`
    <${Page} narrow title="New chat" trail=${[["Conversations", href("conversations")]]}>
      ${can_run ? form : advice}
    <//>
  `;
}
