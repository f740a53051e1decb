// Small displays of single values.
import { ago, dateTime, sentence } from "../lib/format.js";
import { html, useState } from "../lib/ui.js";
import { Icon } from "./icon.js";

const TONES = {
  good: ["completed", "allow", "submit"],
  busy: ["running"],
  wait: ["waiting", "interrupted", "blocked", "length", "incomplete"],
  bad: ["failed", "timed_out", "limit_reached", "damaged", "deny", "denied", "content_filter"],
  unknown: ["outcome_unknown", "unknown"],
};
const LABELS = {
  allow: "Allowed",
  deny: "Denied",
  submit: "Answered",
  dismiss: "Dismissed",
  length: "Cut off",
};
const LONGEST_AT_FIRST = 6000;
const JSON_TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*":?)/;
const POINTER_LINE = /^[ |]*~*\^[~^]*\n/gm; // Python's ^^^ points at nothing once the line above it wraps.

export const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "plain";
export const labelOf = (status) =>
  status === "unknown" ? "Outcome unknown" : (LABELS[status] ?? sentence(status));

export function Status({ status }) {
  const tone = toneOf(status);
  const mark = tone === "unknown" ? html`<${Icon} name="warning" />` : html`<i class="dot" />`;
  return html`<span class="badge ${tone}">${mark}${labelOf(status)}</span>`;
}

export const Time = ({ at }) => html`<time title=${dateTime(at)}>${ago(at)}</time>`;

/** A list in a sentence. Each is isolated, so that one written from right to left cannot reorder the rest. */
export const Names = ({ names }) => names.map((name, index) => [index > 0 && ", ", html`<bdi>${name}</bdi>`]);

/** `items` maps a label to a value. Those without one are left out. */
export function Facts({ items, large }) {
  const given = Object.entries(items).filter(([, value]) => value != null && value !== false);
  const facts = given.map(([label, value]) => html`<div><dt>${label}</dt><dd>${value}</dd></div>`);
  return html`<dl class=${large ? "figures" : "facts"}>${facts}</dl>`;
}

/** Text as it is, with its line breaks. Of a long one, the rest is shown when asked for. */
export function Text({ text, look = "text", whole = false, decorate = (shown) => shown }) {
  const [isWhole, setWhole] = useState(whole);
  const isCut = !isWhole && text.length > LONGEST_AT_FIRST;
  return html`
    <div class=${look} dir=${look === "text" ? "auto" : "ltr"}>
      ${decorate(isCut ? `${text.slice(0, LONGEST_AT_FIRST)}… ` : text)}
      ${isCut && html`<button class="link" onClick=${() => setWhole(true)}>Show all</button>`}
    </div>
  `;
}

export const Code = ({ text }) => html`<${Text} text=${text} look="code" />`;
export const Traceback = ({ text }) =>
  html`<pre class="code traceback" tabindex="0">${text.replace(POINTER_LINE, "")}</pre>`;
export const Json = (props) => html`<${Text} ...${props} look="code" decorate=${colouredJson} />`;

function colouredJson(text) {
  const coloured = (token) =>
    html`<span class=${token.endsWith(":") ? "json-key" : "json-text"}>${token}</span>`;
  return text.split(JSON_TOKEN).map((token, index) => (index % 2 ? coloured(token) : token));
}

/** Its children are made only once it is opened, since a request can have hundreds. */
export function Fold({ summary, open = false, children }) {
  const [isOpen, setOpen] = useState(open);
  return html`
    <details class="fold" open=${isOpen} onToggle=${(event) => setOpen(event.currentTarget.open)}>
      <summary>${summary}</summary>
      ${isOpen && html`<div class="stack">${children}</div>`}
    </details>
  `;
}
