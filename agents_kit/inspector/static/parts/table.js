// A list whose rows lead somewhere, a page at a time.
import { count } from "../lib/format.js";
import { currentRoute, href, hrefWith } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Empty, Loading } from "./states.js";

const FILTERS = ["q", "name", "status", "user", "hours", "origin", "offset"];

/** A column has a `title` and a `cell` function, and may have a `look`. The first holds the row's link. */
export function Table({ columns, rows, link }) {
  const cell = (row) => (column, index) => html`
    <td class=${column.look}>
      ${index
        ? column.cell(row)
        : html`<a class="row-link" data-row href=${link(row)}>${column.cell(row)}</a>`}
    </td>
  `;
  return html`
    <div class="card table">
      <table>
        <thead>
          <tr>${columns.map((it) => html`<th class=${it.look} scope="col">${it.title}</th>`)}</tr>
        </thead>
        <tbody>${rows.map((row) => html`<tr key=${link(row)}>${columns.map(cell(row))}</tr>`)}</tbody>
      </table>
    </div>
  `;
}

export const TwoLines = ({ first, second }) =>
  html`<span class="first">${first}</span>${second && html`<span class="second">${second}</span>`}`;

/** A page of a list. Its children are shown if there is nothing, and no filter is the cause. */
export function Listing({ data, columns, link, children }) {
  if (data.rows.length) {
    return html`
      <${Table} columns=${columns} rows=${data.rows} link=${link} /><${Pager} total=${data.total} />
    `;
  }
  if (data.complete === false) return html`<${Loading} />`;
  return FILTERS.some((name) => currentRoute().params[name]) ? html`<${NoMatch} />` : children;
}

export function NoMatch() {
  const { path, params } = currentRoute();
  return html`
    <${Empty} icon="search" title="Nothing matches">
      <a href=${href(path, { workspace: params.workspace })}>Clear the search and the filters</a>
    <//>
  `;
}

export function Pager({ total, size = 50, labels = ["Previous", "Next"] }) {
  const offset = Number(currentRoute().params.offset ?? 0);
  if (total <= size && !offset) return null;
  const turn = (label, to, isThere) => html`
    <a class="button" href=${isThere ? hrefWith({ offset: to }) : undefined} aria-disabled=${!isThere}>
      ${label}
    </a>
  `;
  return html`
    <nav class="pager" aria-label="Pages">
      <span>
        ${count(Math.min(offset + 1, total))}–${count(Math.min(offset + size, total))} of ${count(total)}
      </span>
      ${turn(labels[0], Math.max(0, offset - size), offset > 0)}
      ${turn(labels[1], offset + size, offset + size < total)}
    </nav>
  `;
}
