// What a model was sent at a step, and how that differs from the request before.
import { plural } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { FoldedMessage } from "../parts/message.js";
import { Section } from "../parts/page.js";
import { Callout, Loaded } from "../parts/states.js";
import { Code, Fold, Json, Text } from "../parts/values.js";

const MARKS = { "+": "added", "-": "removed" };

export function Requests({ path, onlyChanges }) {
  const one = (request, index, all) => html`
    ${all.length > 1 && html`<h3>Request ${index + 1} of ${all.length}</h3>`}
    ${request.error && html`<${Callout} tone="bad">This request failed with ${request.error}.<//>`}
    ${request.unknown.length > 0 &&
    html`<${Callout} tone="wait" title="Not known exactly:">${request.unknown.join(", ")}.<//>`}
    ${onlyChanges ? html`<${Changes} changes=${request.changes} />` : html`<${Request} ...${request} />`}
  `;
  const all = (requests) =>
    requests.length ? requests.map(one) : html`<p class="muted">No model was called in this step.</p>`;
  return html`<${Loaded} key=${path} live=${useLive(path, {}, { every: Infinity })}>${all}<//>`;
}

function Request({ system, tools, messages, settings }) {
  const tool = (it) => html`
    <${Fold} summary=${html`<code>${it.name}</code><span class="glimpse">${it.description}</span>`}>
      <${Text} text=${it.description} /><${Json} text=${it.parameters} />
    <//>
  `;
  const message = (it, index) =>
    html`<${FoldedMessage} message=${it} open=${index === messages.length - 1} />`;
  return html`
    <${Section} title="System prompt">
      ${system ? html`<${Code} text=${system} />` : html`<p class="muted">None.</p>`}
    <//>
    <${Section} title=${plural(messages.length, "message")}><div>${messages.map(message)}</div><//>
    <${Section} title=${plural(tools.length, "tool")}><div>${tools.map(tool)}</div><//>
    <${Section} title="Settings"><${Json} text=${settings} /><//>
  `;
}

function Changes({ changes }) {
  if (!changes) return html`<p class="muted">No request came before this one.</p>`;
  const texts = { "System prompt": changes.system, Tools: changes.tools, Settings: changes.settings };
  const same = Object.keys(texts).filter((name) => !texts[name].length);
  const message = ({ change, message }) => html`
    <div class="change ${change}">
      <span class="caption">${change}</span>
      <${FoldedMessage} message=${message} open=${change === "added"} />
    </div>
  `;
  return html`
    ${changes.unknown.length > 0 &&
    html`<${Callout} tone="wait" title="Not known of the request before:">${changes.unknown.join(", ")}.<//>`}
    <p class="muted">
      Unchanged: ${[...same.map((it) => it.toLowerCase()), plural(changes.kept, "message")].join(", ")}.
    </p>
    ${Object.entries(texts).map(([name, lines]) => lines.length > 0 && html`
      <${Section} title=${name}><${Diff} lines=${lines} /><//>
    `)}
    ${changes.messages.length > 0 && html`<${Section} title="Messages">${changes.messages.map(message)}<//>`}
  `;
}

const Diff = ({ lines }) =>
  html`<div class="code diff">${lines.map((line) => html`<div class=${MARKS[line[0]]}>${line}</div>`)}</div>`;
