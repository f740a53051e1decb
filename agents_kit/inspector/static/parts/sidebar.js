// The sections, and the choice of agent and workspace.
import { count } from "../lib/format.js";
import { go, href } from "../lib/route.js";
import { useSession } from "../lib/session.js";
import { switchTheme } from "../lib/theme.js";
import { html } from "../lib/ui.js";
import { Select } from "./filters.js";
import { Icon } from "./icon.js";

export const SECTIONS = [
  { path: "conversations", label: "Conversations", icon: "conversations", key: "c" },
  { path: "jobs", label: "Jobs", icon: "jobs", key: "j" },
  { path: "decisions", label: "Decisions", icon: "approval", key: "d" },
  { path: "knowledge", label: "Knowledge", icon: "knowledge", key: "k" },
  { path: "spend", label: "Spend", icon: "spend", key: "s" },
  { path: "evaluations", label: "Evaluations", icon: "evaluations", key: "e" },
  { path: "workspaces", label: "Workspaces", icon: "workspaces", key: "w" },
];

export function Sidebar({ route }) {
  const session = useSession();
  const start = route.path.split("/")[0];
  const current = SECTIONS.find((it) => it.path === start) ?? SECTIONS[0];
  const link = (section) => html`
    <a
      href=${href(section.path, { workspace: route.params.workspace })}
      aria-current=${section === current && "page"}
    >
      <${Icon} name=${section.icon} />${section.label}
      ${section.path === "decisions" && session.pending > 0 &&
      html`<b class="count">${count(session.pending)}</b>`}
    </a>
  `;
  return html`
    <aside class="sidebar">
      <div class="brand">
        <img src="/static/icon.svg" alt="" />
        <div><strong>Inspector</strong><span title=${session.label}>${session.label}</span></div>
      </div>
      <${Scope} route=${route} section=${current.path} />
      <nav class="sections" aria-label="Sections">${SECTIONS.map(link)}</nav>
      <${Footer} />
    </aside>
  `;
}

function Scope({ route, section }) {
  const { agent, agents, workspaces } = useSession();
  const options = (items) => items.map((it) => [it.id, it.name]);
  const filters = route.path === section ? { ...route.params, offset: null, conversation: null } : {};
  return html`
    <div class="scope">
      ${
        agents.length > 1 &&
        html`
          <${Select}
            label="Agent"
            value=${agent}
            options=${options(agents)}
            onChange=${(agent) => go(href(section, { agent }))}
          />
        `
      }
      <${Select}
        label="Workspace"
        value=${route.params.workspace}
        options=${[["", "All workspaces"], ...options(workspaces)]}
        onChange=${(workspace) => go(href(section, { ...filters, workspace }))}
      />
    </div>
  `;
}

const showShortcuts = () => dispatchEvent(new KeyboardEvent("keydown", { key: "?" }));

function Footer() {
  const tool = (icon, label, onClick) => html`
    <button class="button quiet" aria-label=${label} title=${label} onClick=${onClick}>
      <${Icon} name=${icon} />
    </button>
  `;
  return html`
    <div class="sidebar-foot">
      ${useSession().read_only && html`<span class="badge plain">Read-only</span>`}
      ${tool("keyboard", "Keyboard shortcuts", showShortcuts)}
      ${tool("theme", "Switch between light and dark", switchTheme)}
    </div>
  `;
}
