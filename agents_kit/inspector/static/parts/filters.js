// The controls above a list. Each keeps its value in the address.
import { count, now } from "../lib/format.js";
import { hrefWith, setFilters } from "../lib/route.js";
import { html, useLayoutEffect, useMemo, useRef } from "../lib/ui.js";
import { Icon } from "./icon.js";
import { labelOf, toneOf } from "./values.js";

const TYPING_PAUSE = 150;
const PERIODS = {
  "": "Any time",
  1: "Last hour",
  24: "Last 24 hours",
  168: "Last 7 days",
  720: "Last 30 days",
};

export function TextFilter({ name = "q", label, icon = "search", params, suggestions }) {
  const [input, timer] = [useRef(null), useRef(null)];
  useLayoutEffect(() => {
    if (!timer.current) input.current.value = params[name] ?? "";
  }, [params[name]]);
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  function apply() {
    timer.current = null;
    setFilters({ [name]: input.current.value });
  }
  function onInput() {
    clearTimeout(timer.current);
    timer.current = setTimeout(apply, TYPING_PAUSE);
  }
  return html`
    <label class="search ${name === "q" ? "main" : ""}">
      <${Icon} name=${icon} />
      <input
        ref=${input}
        type="search"
        list="${name}-suggestions"
        aria-label=${label}
        placeholder=${label}
        onInput=${onInput}
      />
      <datalist id="${name}-suggestions">${suggestions?.map((it) => html`<option value=${it} />`)}</datalist>
    </label>
  `;
}

/** `options` is a list of `[value, label]`. */
export function Select({ label, value, options, onChange }) {
  return html`
    <select aria-label=${label} value=${value ?? ""} onChange=${(event) => onChange(event.target.value)}>
      ${options.map(([value, text]) => html`<option value=${value}>${text}</option>`)}
    </select>
  `;
}

export function TimeFilter({ params }) {
  const options = [
    ...Object.keys(PERIODS)
      .sort((a, b) => a - b)
      .map((it) => [it, PERIODS[it]]),
    ["dates", "Between dates"],
  ];
  const choose = (hours) => setFilters({ hours, from: null, to: null });
  const date = (name, label) => html`
    <input
      type="date"
      aria-label=${label}
      value=${params[name] ?? ""}
      onChange=${(event) => setFilters({ [name]: event.target.value })}
    />
  `;
  return html`
    <${Select} label="Time" value=${params.hours} options=${options} onChange=${choose} />
    ${params.hours === "dates" && [date("from", "From"), date("to", "To")]}
  `;
}

/** A list's parameters, with those of `TimeFilter` as the seconds that the server takes. */
export function useListParams({ hours, from, to, ...rest }) {
  const seconds = (time) => Math.max(1, new Date(time).getTime() / 1000);
  const period = () =>
    hours === "dates"
      ? { since: from && seconds(`${from}T00:00`), until: to && seconds(`${to}T23:59:59.999`) }
      : { since: hours && now() - hours * 3600 };
  return { ...rest, ...useMemo(period, [hours, from, to]) };
}

export function StatusFilter({ counts, params }) {
  const statuses = Object.keys({ ...counts, ...(params.status && { [params.status]: 0 }) }).sort();
  const chip = (status, content) => html`
    <a class="chip" href=${hrefWith({ status, offset: null })} aria-current=${status === params.status}>
      ${content}
    </a>
  `;
  const counted = (status) =>
    html`<i class="dot ${toneOf(status)}" />${labelOf(status)} <b>${count(counts[status] ?? 0)}</b>`;
  return html`
    <nav class="cluster" aria-label="Status">
      ${chip(undefined, "All")}${statuses.map((it) => chip(it, counted(it)))}
    </nav>
  `;
}

/** `options` is a list of `[value, label]`, of which the first is the default. */
export function Tabs({ name, label, options, params }) {
  const chosen = params[name] ?? options[0][0];
  const tab = ([value, text]) =>
    html`<a href=${hrefWith({ [name]: value, offset: null })} aria-current=${value === chosen}>${text}</a>`;
  return html`<nav class="tabs" aria-label=${label}>${options.map(tab)}</nav>`;
}
