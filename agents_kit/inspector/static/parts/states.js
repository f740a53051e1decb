// What a view shows while it loads, when it has nothing, and when something went wrong.
import { html } from "../lib/ui.js";
import { Icon } from "./icon.js";

/** Its child is a function of the data. With `quiet`, a fault is shown only if there is no data at all. */
export function Loaded({ live: { data, error }, quiet, children }) {
  if (!data) return error ? html`<${Problem} error=${error} />` : html`<${Loading} />`;
  return [error && !quiet && html`<${Fault} error=${error} />`, children(data)];
}

export const Loading = () =>
  html`<div class="loading" role="status" aria-label="Loading"><i /><i /><i /></div>`;

export function Empty({ icon, title, children }) {
  return html`
    <div class="empty">
      <${Icon} name=${icon} />
      <h2>${title}</h2>
      <p>${children}</p>
    </div>
  `;
}

export function Problem({ error }) {
  const advice = error.status === 404 ? html`<a href="#/">Go to the start</a>` : error.remedy;
  return html`<div role="alert"><${Empty} icon="warning" title=${error.message}>${advice}<//></div>`;
}

export const Fault = ({ error }) =>
  error && html`<${Callout} tone="bad" role="alert" title=${error.message}>${error.remedy}<//>`;

export function Callout({ tone = "plain", role, title, children }) {
  return html`
    <div class="callout ${tone}" role=${role}>
      <${Icon} name=${tone === "plain" ? "notice" : "warning"} />
      <div>${title && html`<strong>${title}</strong> `}${children}</div>
    </div>
  `;
}
