// The frame of a view: its title, the way back, and its actions.
import { html, useEffect, useLayoutEffect } from "../lib/ui.js";

/** `trail` is a list of `[label, address]`. */
export function Page({ title, trail = [], badge, about, actions, narrow, children }) {
  useEffect(() => {
    document.title = `${title} · Inspector`;
  }, [title]);
  useLayoutEffect(() => {
    scrollTo(0, 0);
    // The link that led here is gone, and the keyboard would start again from the top.
    if (document.activeElement === document.body)
      document.querySelector("main").focus({ preventScroll: true });
  }, []);
  return html`
    <div class="page ${narrow ? "narrow" : ""}">
      <header class="page-head">
        <div class="page-title">
          ${trail.length > 0 && html`<${Trail} trail=${trail} />`}
          <div class="cluster"><h1 title=${title}>${title}</h1>${badge}</div>
          ${about && html`<p class="about">${about}</p>`}
        </div>
        <div class="cluster">${actions}</div>
      </header>
      ${children}
    </div>
  `;
}

function Trail({ trail }) {
  const links = trail.map(([label, address]) => html`<a href=${address}>${label}</a>`);
  return html`<nav class="trail" aria-label="Breadcrumb">${links}</nav>`;
}

export const Section = ({ title, children }) =>
  html`<section class="section"><h3>${title}</h3>${children}</section>`;
