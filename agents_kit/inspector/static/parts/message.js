// A message to or from a model, part by part.
import { sentence } from "../lib/format.js";
import { html } from "../lib/ui.js";
import { Code, Fold, Json, Text } from "./values.js";

const GLIMPSE = 200;

export const Parts = ({ message }) =>
  message.parts.length
    ? message.parts.map((part) => html`<${Part} part=${part} role=${message.role} />`)
    : html`<p class="muted">No content.</p>`;

function Part({ part, role }) {
  switch (part.type) {
    case "call":
      return html`
        <div><p class="caption">Calls <code>${part.name}</code></p><${Json} text=${part.text} /></div>
      `;
    case "hosted_result":
      return html`
        <${Fold} summary="${part.is_error ? "Error" : "Result"} of ${part.name}" open=${part.is_error}>
          <${Code} text=${part.text} />
        <//>
      `;
    case "thinking":
      return html`<${Fold} summary="Thinking"><${Text} text=${part.text} /><//>`;
    case "image":
      return html`<img class="attached" src=${part.url} alt="An attached image" />`;
    case "file":
      return html`<${Fold} summary="File ${part.name}"><${Code} text=${part.text} /><//>`;
    default:
      return html`<${role === "tool" ? Code : Text} text=${part.text} />`;
  }
}

function glimpseOf({ type, name, text }) {
  const start = text?.slice(0, GLIMPSE);
  return type === "call" ? `${name}(${start === "{}" ? "" : start})` : start;
}

/** One line, which opens to the whole message. */
export function FoldedMessage({ message, open }) {
  const role =
    message.role === "tool"
      ? `${message.is_error ? "Error" : "Result"} of ${message.name}`
      : sentence(message.role);
  const glimpse = message.parts.map(glimpseOf).join(" ");
  const summary = html`<b>${role}</b><span class="glimpse">${glimpse}</span>`;
  return html`<${Fold} summary=${summary} open=${open}><${Parts} message=${message} /><//>`;
}
