// One conversation, run by run. With the program's agent it is also the chat.
import { post } from "../lib/api.js";
import { compact, dollars, duration, nameOf, plural, tokensOf } from "../lib/format.js";
import { useLive, useUnfinishedReply } from "../lib/live.js";
import { conversationPath, href, runPath, setFilters } from "../lib/route.js";
import { useSession, useWorkspaceName } from "../lib/session.js";
import { html, useEffect, useRef } from "../lib/ui.js";
import { Composer } from "../parts/composer.js";
import { Icon } from "../parts/icon.js";
import { Page } from "../parts/page.js";
import { AbortButton, ForkButton, isOpen, RunNotices } from "../parts/run-parts.js";
import { Callout, Empty, Loaded } from "../parts/states.js";
import { Pager } from "../parts/table.js";
import { Names, Status, Text, Time } from "../parts/values.js";

const RUNS_PER_PAGE = 20;
const CALLS_SHOWN = 12;
const HINDRANCES = { running: "The agent is working.", waiting: "The run waits for a decision." };

export function Conversation({ path, params }) {
  const live = useLive(path, { offset: params.offset });
  return html`<${Loaded} live=${live}>${(data) => html`<${Transcript} path=${path} ...${data} />`}<//>`;
}

function Transcript({ path, info, runs, total, queued }) {
  const [{ can_run }, last] = [useSession(), runs.at(-1)];
  async function send({ text }) {
    await post(`${path}/prompt`, { text });
    setFilters({});
    scrollTo(0, document.documentElement.scrollHeight);
  }
  const hint = last && isOpen(last) ? "A new message gives up the unfinished run." : undefined;
  const actions = html`
    <${AbortButton} run=${last} conversation=${info} />
    <a class="button" href=${href("knowledge", { workspace: info.workspace_id, conversation: info.id })}>
      <${Icon} name="knowledge" />Knowledge
    </a>
  `;
  return html`
    <${Page}
      narrow
      title=${nameOf(info)}
      trail=${[["Conversations", href("conversations")]]}
      about=${html`<${About} info=${info} total=${total} />`}
      actions=${actions}
    >
      <${Pager} total=${total} size=${RUNS_PER_PAGE} labels=${["Later runs", "Earlier runs"]} />
      ${!total &&
      html`<${Empty} icon="conversations" title="Nothing was said yet">Runs appear here as they happen.<//>`}
      <${FollowEnd}>
        ${runs.map((run) => html`<${Exchange} key=${run.id} run=${run} conversation=${info} />`)}
        ${queued.map((it) => html`<${Callout} title="Queued:">${it.text}<//>`)}
      <//>
      ${can_run && !info.delegated_by &&
      html`<${Composer} send=${send} hindrance=${HINDRANCES[last?.status]} hint=${hint} />`}
    <//>
  `;
}

function About({ info, total }) {
  const link = (id, label) =>
    id && html`<a href=${href(conversationPath(info.workspace_id, id))}>${label}</a>`;
  return html`
    <span>${useWorkspaceName()(info.workspace_id)}</span>
    ${info.user && html`<span>${info.user}</span>`}
    <span>${plural(total, "run")}</span>
    ${link(info.forked_from, "Forked from another conversation")}
    ${link(info.delegated_by, "Works for another conversation")}
  `;
}

/** Starts at the end, and keeps that in view as it grows unless the reader has scrolled away from it. */
function FollowEnd({ children }) {
  const box = useRef(null);
  useEffect(() => {
    const page = document.documentElement;
    let height = 0;
    const sizes = new ResizeObserver(() => {
      if (scrollY + innerHeight >= height - 40) scrollTo(0, page.scrollHeight);
      height = page.scrollHeight;
    });
    sizes.observe(box.current);
    return () => sizes.disconnect();
  }, []);
  return html`<div class="exchanges" ref=${box}>${children}</div>`;
}

/** Neighbouring tool calls become one item. */
function grouped(exchange) {
  const items = [];
  for (const item of exchange) {
    if (item.role !== "tool") items.push(item);
    else if (items.at(-1)?.calls) items.at(-1).calls.push(item);
    else items.push({ calls: [item] });
  }
  return items;
}

function Exchange({ run, conversation }) {
  const path = runPath(conversation.workspace_id, conversation.id, run.id);
  const isRunning = run.status === "running";
  const { read_only } = useSession();
  const unfinished = useUnfinishedReply(isRunning && !read_only ? path : null);
  const isNew = unfinished && !run.last_reply.startsWith(unfinished);
  const item = (it) =>
    it.calls ? html`<${Calls} calls=${it.calls} path=${path} />` : html`<${Said} ...${it} />`;
  return html`
    <article class="exchange" aria-label="Run">
      ${grouped(run.exchange).map(item)}
      ${isRunning && html`
        <div class="said assistant unfinished" aria-busy="true">
          <${Text} text=${isNew ? unfinished : ""} />
        </div>
      `}
      ${run.sources.length > 0 && html`<p class="muted">Sources: <${Names} names=${run.sources} /></p>`}
      <${RunNotices} run=${run} conversation=${conversation} />
      <footer class="cluster">
        <${Status} status=${run.status} />
        <p class="about">
          <${Time} at=${run.started_at} />
          ${!isRunning && html`<span>${duration(run.updated_at - run.started_at)}</span>`}
          <span>${compact(tokensOf(run.usage))} tokens</span>
          ${run.usage.cost && html`<span>${dollars(run.usage.cost)}</span>`}
        </p>
        <${ForkButton} run=${run} conversation=${conversation} />
        <a class="button" data-row href=${href(path)}><${Icon} name="timeline" />Timeline</a>
      </footer>
    </article>
  `;
}

const Said = ({ role, text, files }) => html`
  <div class="said ${role}">
    <${Text} text=${text} />
    ${files.length > 0 && html`<p class="muted">Attached: <${Names} names=${files} /></p>`}
  </div>
`;

function Calls({ calls, path }) {
  const shown = calls.filter((it, index) => index < CALLS_SHOWN || it.status === "outcome_unknown");
  const chip = ({ name, status, step, error }) => html`
    <a class="chip" href=${href(path, { step })}>
      <${Icon} name="tool" />
      <code>${name}</code>
      ${status !== "completed" && html`<${Status} status=${status} />`}
      ${error && html`<span class="muted">${error}</span>`}
    </a>
  `;
  const more = calls.length - shown.length;
  return html`
    <div class="cluster">
      ${shown.map(chip)}${more > 0 && html`<a class="chip" href=${href(path)}>${more} more</a>`}
    </div>
  `;
}
