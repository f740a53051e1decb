// The variants of an evaluation side by side: their scores, and then their answers to each case.
import { compact, count, dollars, duration, tokensOf } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href, runPath } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Tabs } from "../parts/filters.js";
import { Page } from "../parts/page.js";
import { Loaded } from "../parts/states.js";
import { Pager } from "../parts/table.js";
import { Text } from "../parts/values.js";

const FIGURES = {
  Cost: (it) => dollars(it.usage.cost),
  Tokens: (it) => compact(tokensOf(it.usage)),
  "Median time": (it) => duration(it.seconds),
  "Cases with an error": (it) => count(it.errors),
};

export function Evaluation({ path, params }) {
  const page = ({ name, variants, cases, total, all, differing }) => html`
    <${Page}
      title=${name}
      trail=${[["Evaluations", href("evaluations")]]}
      about="Each score is a mean with its 95% interval."
    >
      <${Scores} variants=${variants} />
      <${Tabs} name="status" label="Cases" params=${params} options=${[
        ["", `All ${count(all)} cases`],
        ["differing", `${count(differing)} scored differently`],
      ]} />
      <${SideBySide} corner="Case" variants=${variants}>
        ${cases.map((it) => html`<${Case} results=${it} workspace=${path.split("/")[1]} />`)}
      <//>
      <${Pager} total=${total} />
    <//>
  `;
  return html`<${Loaded} live=${useLive(path, params, { every: Infinity })}>${page}<//>`;
}

const SideBySide = ({ corner, variants, children }) => html`
  <div class="card table compared" tabindex="0" style=${{ "--columns": variants.length + 1 }}>
    <table>
      <thead>
        <tr>
          <th>${corner}</th>${variants.map((it) => html`<th scope="col" class="variant">${it.name}</th>`)}
        </tr>
      </thead>
      <tbody>${children}</tbody>
    </table>
  </div>
`;

function Scores({ variants }) {
  const row = (label, cell) =>
    html`<tr><th scope="row">${label}</th>${variants.map((it) => html`<td>${cell(it)}</td>`)}</tr>`;
  const scorer = (name) =>
    row(
      name,
      (it) => html`<${Score} ...${it.scores[name]} all=${variants.map((each) => each.scores[name])} />`,
    );
  return html`
    <${SideBySide} corner="Score" variants=${variants}>
      ${Object.keys(variants[0].scores).map(scorer)}
      ${Object.entries(FIGURES).map(([label, cell]) => row(label, cell))}
    <//>
  `;
}

function Score({ mean, low, high, errors, all }) {
  const least = Math.min(0, ...all.map((it) => it.low ?? it.mean));
  const most = Math.max(1, ...all.map((it) => it.high ?? it.mean));
  const place = (score) => (score - least) / (most - least);
  return html`
    <div class="score">
      <b>${mean.toFixed(2)}</b>
      <span class="muted">
        ${low != null && `${low.toFixed(2)} to ${high.toFixed(2)}`}${errors > 0 && `, failed on ${errors}`}
      </span>
      <span class="meter">
        <i
          class="interval"
          style=${{ "--from": place(low ?? mean), "--length": place(high ?? mean) - place(low ?? mean) }}
        />
        <i class="mean" style=${{ "--from": place(mean) }} />
      </span>
    </div>
  `;
}

function Case({ results, workspace }) {
  const { name, prompt, expected } = results[0];
  return html`
    <tr>
      <th scope="row">
        <div class="stack tight">
          ${name && name !== prompt && html`<b>${name}</b>`}<${Text} text=${prompt} />
          ${expected && html`<div class="muted"><${Text} text="Expected: ${expected}" /></div>`}
        </div>
      </th>
      ${results.map((result) => html`<td><${Answer} ...${result} workspace=${workspace} /></td>`)}
    </tr>
  `;
}

function Answer({ output, error, scores, reasons, scorer_errors, conversation_id, run_id, workspace }) {
  const tone = (score) => ({ 0: "bad", 1: "good" })[score] ?? "plain";
  const badge = ([name, score]) =>
    html`<span class="badge ${tone(score)}"><bdi>${name}</bdi> ${Number(score.toFixed(2))}</span>`;
  return html`
    <div class="stack tight">
      <${Text} text=${output} />
      ${error && html`<p class="error">${error}</p>`}
      <div class="cluster">
        ${Object.entries(scores).map(badge)}
        ${run_id && html`<a data-row href=${href(runPath(workspace, conversation_id, run_id))}>Run</a>`}
      </div>
      ${Object.entries({ ...reasons, ...scorer_errors }).map(([name, text]) => html`
        <p class="muted"><bdi>${name}</bdi>: <bdi>${text}</bdi></p>
      `)}
    </div>
  `;
}
