// Keys that work on every view, and the list of them.
import { currentRoute, go, href } from "../lib/route.js";
import { switchTheme } from "../lib/theme.js";
import { html, useLayoutEffect, useState } from "../lib/ui.js";
import { Dialog } from "./dialog.js";
import { SECTIONS } from "./sidebar.js";

const HELP = [
  [["/"], "Search"],
  [["j"], "Next row or step"],
  [["k"], "Previous row or step"],
  [["Enter"], "Open the row"],
  [["u"], "Up one level"],
  [["t"], "Light or dark"],
  ...SECTIONS.map((it) => [["g", it.key], it.label]),
];

function moveBy(rows) {
  const all = [...document.querySelectorAll("[data-row]")];
  const from = all.includes(document.activeElement)
    ? document.activeElement
    : all.find((it) => it.ariaCurrent === "true");
  const row = all[from ? all.indexOf(from) + rows : 0];
  row?.focus();
  if (row?.dataset.row === "select") location.replace(row.href);
}

const ACTIONS = {
  "/": () => document.querySelector("main input[type=search]")?.focus(),
  j: () => moveBy(1),
  k: () => moveBy(-1),
  u: () => document.querySelector(".trail a:last-child")?.click(),
  t: switchTheme,
};
const ON_A_ROW = { ArrowDown: ACTIONS.j, ArrowUp: ACTIONS.k };

function actionFor(event, previousKey) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return null;
  if (target.matches?.("input, textarea, select")) {
    return key === "Escape" ? () => document.querySelector("main").focus({ preventScroll: true }) : null;
  }
  const section = previousKey === "g" && SECTIONS.find((it) => it.key === key);
  if (section) return () => go(href(section.path, { workspace: currentRoute().params.workspace }));
  return key === "?" ? "help" : (ACTIONS[key] ?? (target.matches?.("[data-row]") && ON_A_ROW[key]));
}

export function Shortcuts() {
  const [isShown, setShown] = useState(false);
  useLayoutEffect(() => {
    let previousKey;
    function onKey(event) {
      const action = actionFor(event, previousKey);
      previousKey = event.key;
      if (!action) return;
      event.preventDefault();
      if (action === "help") setShown(true);
      else action();
    }
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);
  const row = ([keys, meaning]) =>
    html`<div><dt>${meaning}</dt><dd>${keys.map((it) => html`<kbd>${it}</kbd>`)}</dd></div>`;
  return (
    isShown &&
    html`
    <${Dialog} title="Keyboard shortcuts" onClose=${() => setShown(false)}>
      <dl class="shortcuts">${HELP.map(row)}</dl>
      <div class="cluster end">
        <button class="button" onClick=${(event) => event.target.closest("dialog").close()}>Close</button>
      </div>
    <//>
  `
  );
}
