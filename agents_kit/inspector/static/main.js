// The page: a sidebar, and the view that the address names.
import { useLive } from "./lib/live.js";
import { useRoute } from "./lib/route.js";
import { Session } from "./lib/session.js";
import { html, render, useErrorBoundary } from "./lib/ui.js";
import { Page } from "./parts/page.js";
import { Shortcuts } from "./parts/shortcuts.js";
import { Sidebar } from "./parts/sidebar.js";
import { Empty, Loaded } from "./parts/states.js";
import { Conversation } from "./views/conversation.js";
import { Conversations } from "./views/conversations.js";
import { Decisions } from "./views/decisions.js";
import { Evaluation } from "./views/evaluation.js";
import { Evaluations } from "./views/evaluations.js";
import { Job } from "./views/job.js";
import { Jobs } from "./views/jobs.js";
import { Knowledge } from "./views/knowledge.js";
import { NewChat } from "./views/new-chat.js";
import { Run } from "./views/run.js";
import { Source } from "./views/source.js";
import { Spend } from "./views/spend.js";
import { Workspaces } from "./views/workspaces.js";

const VIEWS = [
  [/^(conversations)?$/, Conversations],
  [/^conversations\/\w+\/\w+$/, Conversation],
  [/^conversations\/\w+\/\w+\/runs\/\w+$/, Run],
  [/^chat$/, NewChat],
  [/^decisions$/, Decisions],
  [/^jobs$/, Jobs],
  [/^jobs\/\w+\/\w+$/, Job],
  [/^knowledge$/, Knowledge],
  [/^knowledge\/source$/, Source],
  [/^spend$/, Spend],
  [/^evaluations$/, Evaluations],
  [/^evaluations\/\w+\/\w+$/, Evaluation],
  [/^workspaces$/, Workspaces],
];

function App() {
  const route = useRoute();
  return html`<${Shell} key=${route.params.agent} route=${route} />`;
}

function Shell({ route }) {
  const live = useLive("session", {}, { every: 2000 });
  const shell = (session) => html`
    <${Session.Provider} value=${session}>
      <div class="shell">
        <button class="skip" onClick=${() => document.querySelector("main").focus()}>
          Skip to the content
        </button>
        <${Sidebar} route=${route} />
        <main tabindex="-1">
          ${session.agent ? html`<${View} key=${route.path} route=${route} />` : html`<${NoAgent} />`}
        </main>
      </div>
      <${Shortcuts} />
    <//>
  `;
  return html`<${Loaded} live=${live} quiet>${shell}<//>`;
}

function View({ route }) {
  const [error] = useErrorBoundary((caught) => reportError(caught)); // So it also reaches the console.
  if (error) return html`<${Crashed} error=${error} />`;
  const [, Found] = VIEWS.find(([pattern]) => pattern.test(route.path)) ?? [null, NoView];
  return html`<${Found} ...${route} />`;
}

function Crashed({ error }) {
  return html`
    <div role="alert">
      <${Empty} icon="warning" title="This view could not be shown">
        <button class="link" onClick=${() => location.reload()}>Reload the page</button> to go on.
        <br />${String(error)}
      <//>
    </div>
  `;
}

function NoView() {
  return html`
    <${Page} title="Not found">
      <${Empty} icon="search" title="Nothing has this address">Choose a section from the menu.<//>
    <//>
  `;
}

function NoAgent() {
  return html`
    <${Page} title="Inspector">
      <${Empty} icon="workspaces" title="This store has no agent yet">
        It appears here as soon as a program opens one.
      <//>
    <//>
  `;
}

render(html`<${App} />`, document.getElementById("app"));
