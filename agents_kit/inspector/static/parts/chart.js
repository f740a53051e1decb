// Stacked bars over time.
import { colour } from "../lib/theme.js";
import { html, useEffect, useRef } from "../lib/ui.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

const HEIGHT = 280;

/** uPlot draws series over one another, so each is given the sum up to it, and the tallest goes first. */
function stacked(series) {
  let sums = series[0].values.map(() => 0);
  return series
    .map((it, index) => ({ ...it, index, sums: (sums = sums.map((sum, at) => sum + it.values[at])) }))
    .reverse();
}

function options({ starts, step, formatValue, formatTime }, layers) {
  const axis = {
    stroke: () => colour("--muted"),
    font: "12px system-ui, sans-serif",
    ticks: { show: false },
  };
  const bars = (layer) => ({
    label: layer.label,
    fill: () => colour(`--series-${layer.index + 1}`),
    width: 0,
    paths: uPlot.paths.bars({ size: [0.7, 56] }),
    points: { show: false },
    value: (chart, sum, series, at) =>
      formatValue(at == null ? layer.values.reduce((a, b) => a + b) : layer.values[at]),
  });
  return {
    height: HEIGHT,
    padding: [12, 24, 0, 0],
    cursor: { y: false, points: { show: false }, drag: { x: false } },
    scales: {
      x: { time: false, range: [starts[0] - step / 2, starts.at(-1) + step / 2] },
      y: { range: (chart, least, most) => [0, most * 1.05 || 1] },
    },
    axes: [
      {
        ...axis,
        grid: { show: false },
        space: 70,
        incrs: [1, 2, 3, 6, 14, 30, 60, 120].map((it) => it * step),
        values: (chart, ticks) => ticks.map(formatTime),
      },
      {
        ...axis,
        size: 64,
        space: 50,
        grid: { stroke: () => colour("--line"), width: 1 },
        values: (chart, ticks) => ticks.map(formatValue),
      },
    ],
    series: [
      { label: "Period", value: (chart, time) => (time == null ? "All" : formatTime(time)) },
      ...layers.map(bars),
    ],
  };
}

/** `series` is a list of `{label, values}`, with a value for each of `starts`. */
export function Chart(props) {
  const box = useRef(null);
  useEffect(() => {
    const [element, layers] = [box.current, stacked(props.series)];
    const data = [props.starts, ...layers.map((it) => it.sums)];
    const chart = new uPlot({ ...options(props, layers), width: element.clientWidth }, data, element);
    const sizes = new ResizeObserver(() => chart.setSize({ width: element.clientWidth, height: HEIGHT }));
    const redraw = () => chart.redraw();
    sizes.observe(element);
    addEventListener("themechange", redraw);
    return () => {
      removeEventListener("themechange", redraw);
      sizes.disconnect();
      chart.destroy();
    };
  }, [JSON.stringify([props.starts, props.series])]);
  return html`<figure class="card chart" aria-label=${props.label}><div ref=${box} /></figure>`;
}
