// One source, passage by passage.
import { count, sentence } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { currentRoute, href } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Page } from "../parts/page.js";
import { Callout, Loaded } from "../parts/states.js";
import { Pager } from "../parts/table.js";
import { Facts, Json, Text } from "../parts/values.js";

function scope() {
  const { workspace, conversation } = currentRoute().params;
  return { workspace, conversation };
}

export const sourceHref = (partition, source) => href("knowledge/source", { ...scope(), partition, source });

const factsOf = ({ passages, scope, collection }) => ({
  Passages: count(passages),
  Scope: sentence(scope),
  Collection: collection,
});

export function Source({ params }) {
  const passage = ({ text, location }, index) => html`
    <article class="card passage stack">
      <p class="about">
        <b>Passage ${Number(params.offset ?? 0) + index + 1}</b>${location && html`<span>${location}</span>`}
      </p>
      <${Text} text=${text} />
    </article>
  `;
  const page = ({ source, passages, total, exact }) => html`
    <${Page}
      narrow
      title=${source.source_id}
      about=${source.title}
      trail=${[["Knowledge", href("knowledge", scope())]]}
    >
      <${Facts} large items=${factsOf(source)} />
      ${source.warning && html`<${Callout} tone="wait" title="Warning:">${source.warning}<//>`}
      ${!exact && html`
        <${Callout}>
          The index may cut this text at other places, since another embedder or version made it.
        <//>
      `}
      ${source.metadata !== "{}" && html`<${Json} text=${source.metadata} />`}
      ${passages.map(passage)}
      <${Pager} total=${total} />
    <//>
  `;
  return html`<${Loaded} live=${useLive("knowledge/source", params, { every: Infinity })}>${page}<//>`;
}
