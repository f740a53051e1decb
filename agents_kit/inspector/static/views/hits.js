// The passages that a search found, each with the reasons for its rank.
import { count, plural } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { html } from "../lib/ui.js";
import { Callout, Empty, Loaded } from "../parts/states.js";
import { Text } from "../parts/values.js";
import { sourceHref } from "./source.js";

const WORD = /([\p{L}\p{N}]+)/u;

export function Hits({ params }) {
  const words = new Set(
    params.q
      .toLowerCase()
      .split(WORD)
      .filter((_, index) => index % 2),
  );
  const list = ({ hits, among, mode, embedders }) => {
    const most = Math.max(...hits.map((it) => it.from_words + Math.max(0, it.from_meaning)));
    const cause = embedders.length
      ? `The index's embedder is ${embedders.join(", ")}. Start the inspector with --embedder or your agent.`
      : "This index has no embedder.";
    const method =
      mode === "hybrid" && " The evidence of words and of meaning is added, and the sum sets the order.";
    return html`
      ${mode === "text" && params.mode !== "text" && among > 0 &&
      html`<${Callout} title="Searched by words alone.">${cause}<//>`}
      ${
        hits.length
          ? html`<p class="muted">The best ${hits.length} of ${plural(among, "passage")}.${method}</p>`
          : html`
            <${Empty} icon="search" title="No passage matches">
              Passages searched: ${count(among)}. Try other words.
            <//>
          `
      }
      ${hits.map((found, index) => html`
        <${Hit} found=${found} rank=${index + 1} most=${most} words=${words} />
      `)}
    `;
  };
  return html`<${Loaded} live=${useLive("knowledge/search", params, { every: Infinity })}>${list}<//>`;
}

function Hit({ found, rank, most, words }) {
  const { hit, partition } = found;
  const marked = (text) =>
    text.split(WORD).map((it) => (found.bm25 && words.has(it.toLowerCase()) ? html`<mark>${it}</mark>` : it));
  return html`
    <article class="card hit" aria-label="Hit ${rank}">
      <div class="stack">
        <p class="about">
          <a data-row href=${sourceHref(partition, hit.source_id)}>
            <b>${rank}. <bdi>${hit.source_id}</bdi></b>
          </a>
          ${hit.location && html`<span>${hit.location}</span>`}
        </p>
        <${Text} text=${hit.text} decorate=${marked} />
      </div>
      <${Reasons} ...${found} most=${most} />
    </article>
  `;
}

function Reasons({ hit, bm25, cosine, from_words, from_meaning, for_repeating, most }) {
  const total = from_words + from_meaning - for_repeating;
  const withoutBm25 = from_words > 0.005 ? "not among the best" : "no match";
  const reason = (label, measure, evidence, look) => html`
    <div class="reason">
      <span>${label} <span class="muted">${measure}</span></span>
      <b>${evidence < 0 ? "−" : "+"}${Math.abs(evidence).toFixed(2)}</b>
      <span class="meter"><i class=${look} style=${{ "--length": Math.abs(evidence) / (most || 1) }} /></span>
    </div>
  `;
  return html`
    <div class="reasons">
      <div class="reason"><b>Evidence</b><b>${total.toFixed(2)}</b></div>
      ${reason("Words", bm25 ? `BM25 ${bm25.toFixed(2)}` : withoutBm25, from_words, "words")}
      ${cosine != null && reason("Meaning", `cosine ${cosine.toFixed(2)}`, from_meaning, "meaning")}
      ${for_repeating > 0.005 && reason("Same source", "as a better hit", -for_repeating, "loss")}
      <div class="reason muted" title="1 − exp(−evidence)">
        <span>As a score from 0 to 1</span><span>${hit.score.toFixed(3)}</span>
      </div>
    </div>
  `;
}
