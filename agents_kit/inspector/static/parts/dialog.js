// A button that asks before it acts.
import { useAction } from "../lib/live.js";
import { html, useLayoutEffect, useRef, useState } from "../lib/ui.js";
import { Icon } from "./icon.js";
import { Fault } from "./states.js";

export function Dialog({ title, onClose, children }) {
  const dialog = useRef(null);
  useLayoutEffect(() => dialog.current.showModal(), []);
  return html`
    <dialog ref=${dialog} aria-label=${title} onClose=${onClose}><h2>${title}</h2>${children}</dialog>
  `;
}

export const fieldsOf = (form) => Object.fromEntries(new FormData(form));

/** Its children are the dialog's text and fields. `action` is given the fields' values. */
export function DialogButton({ label, icon, ...form }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    <button class="button" onClick=${() => setOpen(true)}>
      ${icon && html`<${Icon} name=${icon} />`}${label}
    </button>
    ${isOpen &&
    html`<${Dialog} title=${label} onClose=${() => setOpen(false)}><${DialogForm} ...${form} /><//>`}
  `;
}

function DialogForm({ confirm, danger, action, children }) {
  const form = useRef(null);
  const close = () => form.current?.closest("dialog").close();
  const { run, busy, error } = useAction(() => action(fieldsOf(form.current)).then(close));
  function onSubmit(event) {
    event.preventDefault();
    run();
  }
  return html`
    <form class="stack" ref=${form} onSubmit=${onSubmit}>
      ${children}
      <${Fault} error=${error} />
      <div class="cluster end">
        <button class="button" type="button" onClick=${close}>Close</button>
        <button class="button ${danger ? "danger" : "primary"}" disabled=${busy}>${confirm}</button>
      </div>
    </form>
  `;
}

export const Field = ({ label, children }) =>
  html`<label class="field"><span>${label}</span>${children}</label>`;
