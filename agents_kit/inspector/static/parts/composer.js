// The box in which a prompt is written.
import { useAction } from "../lib/live.js";
import { html, useRef } from "../lib/ui.js";
import { fieldsOf } from "./dialog.js";
import { Fault } from "./states.js";

const USUAL_HINT = "The agent's tools run for real. Shift+Enter starts a new line.";

/** `send` is given the fields' values. While `hindrance` says why, nothing can be sent. */
export function Composer({ send, hindrance, hint = USUAL_HINT, children }) {
  const form = useRef(null);
  const { run, busy, error } = useAction(async () => {
    const [fields, box] = [fieldsOf(form.current), form.current.elements.text];
    box.value = "";
    await send(fields).catch((error) => {
      box.value ||= fields.text;
      throw error;
    });
  });
  function onSubmit(event) {
    event.preventDefault();
    if (!busy && !hindrance) run();
  }
  function onKeyDown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.current.requestSubmit();
  }
  return html`
    <form class="composer stack" ref=${form} onSubmit=${onSubmit}>
      ${children}
      <${Fault} error=${error} />
      <div class="card composer-box">
        <textarea
          name="text"
          rows="2"
          aria-label="Message"
          placeholder="Message the agent"
          required
          onKeyDown=${onKeyDown}
        />
        <span class="muted">${hindrance ?? hint}</span>
        <button class="button primary" disabled=${busy || Boolean(hindrance)}>Send</button>
      </div>
    </form>
  `;
}
