// What was spent, over time and by workspace.
import { compact, count, dollars, tokensOf } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href } from "../lib/route.js";
import { html } from "../lib/ui.js";
import { Chart } from "../parts/chart.js";
import { Tabs, TextFilter } from "../parts/filters.js";
import { Page } from "../parts/page.js";
import { Callout, Empty, Loaded } from "../parts/states.js";
import { Table, TwoLines } from "../parts/table.js";
import { Facts } from "../parts/values.js";

const PERIODS = [
  ["1", "24 hours"],
  ["7", "7 days"],
  ["30", "30 days"],
  ["90", "90 days"],
  ["365", "Year"],
];
const MEASURES = [
  ["cost", "Cost"],
  ["tokens", "Tokens"],
];
const SERIES_SHOWN = 4;
const DAY = 86400;

export const budgetOf = ({ budget }) => budget && `${dollars(budget.usd)} a ${budget.per}`;

const COLUMNS = [
  { title: "Workspace", cell: (row) => html`<${TwoLines} first=${row.name} />` },
  { title: "Budget", look: "name wide optional", cell: budgetOf },
  { title: "Input", look: "number optional", cell: (row) => compact(row.total.input_tokens) },
  { title: "Output", look: "number optional", cell: (row) => compact(row.total.output_tokens) },
  { title: "Cost", look: "number", cell: (row) => dollars(row.total.cost) },
];

function seriesOf(workspaces, measure) {
  const series = workspaces.slice(0, SERIES_SHOWN).map((it) => ({ label: it.name, values: it[measure] }));
  const others = workspaces.slice(SERIES_SHOWN);
  const sumAt = (_, at) => others.reduce((sum, it) => sum + it[measure][at], 0);
  return others.length ? [...series, { label: "Others", values: others[0][measure].map(sumAt) }] : series;
}

export function Spend({ params }) {
  const live = useLive("spend", { ...params, measure: null }, { every: 3000 });
  const total = live.data?.total;
  const chosen = {
    days: "30",
    measure: total?.unpriced && !Number(total.cost) ? "tokens" : "cost",
    ...params,
  };
  const nothing = html`
    <${Empty} icon="spend" title="Nothing was spent in this period">
      Each model call is counted here, even once its conversation is deleted.
    <//>
  `;
  return html`
    <${Page} title="Spend" about="Days and hours are in UTC, as budgets are.">
      <div class="cluster">
        <${Tabs} name="days" label="Period" options=${PERIODS} params=${chosen} />
        <${Tabs} name="measure" label="Measure" options=${MEASURES} params=${chosen} />
        <${TextFilter} name="user" label="User" icon="prompt" params=${params} />
      </div>
      <${Loaded} live=${live}>
        ${(data) => (data.workspaces.length ? html`
          <${Report} measure=${chosen.measure} ...${data} />
        ` : nothing)}
      <//>
    <//>
  `;
}

function Report({ starts, step, workspaces, total, measure }) {
  const parts =
    step === DAY
      ? { month: "short", day: "numeric" }
      : { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  const formatTime = (seconds) =>
    new Date(seconds * 1000).toLocaleString(undefined, { ...parts, timeZone: "UTC" });
  const figures = {
    Cost: dollars(total.cost),
    Tokens: count(tokensOf(total)),
    Input: count(total.input_tokens),
    "Cached input": count(total.cached_tokens),
    Output: count(total.output_tokens),
  };
  return html`
    <${Facts} large items=${figures} />
    ${total.unpriced > 0 && html`
      <${Callout} tone="wait" title="The cost is incomplete.">
        Model calls without a known price: ${count(total.unpriced)}.
      <//>
    `}
    <${Chart}
      label="Spend over time"
      starts=${starts}
      step=${step}
      series=${seriesOf(workspaces, measure)}
      formatTime=${formatTime}
      formatValue=${measure === "cost" ? dollars : compact}
    />
    <${Table}
      columns=${COLUMNS}
      rows=${workspaces}
      link=${(row) => href("conversations", { workspace: row.id })}
    />
  `;
}
