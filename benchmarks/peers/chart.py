"""The results as an SVG of bar charts."""

from html import escape

from benchmarks.peers.field import ENTRANTS, OURS
from benchmarks.peers.results import MEMORY, START, STEPS_200, THROUGHPUT, number

PANELS = (STEPS_200, THROUGHPUT, START, MEMORY)
WIDTH, LABEL, BAR, ROW, TITLE = 440, 185, 190, 20, 34
# The card has its own background, since an image cannot know the colour of the page around it.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.strong { font-weight: 700 }
.card { fill: #ffffff }
.ours { fill: #2f81f7 } .peer { fill: #8b949e } .floor { fill: #8b949e; opacity: 0.4 }
@media (prefers-color-scheme: dark) { text { fill: #e6edf3 } .card { fill: #0d1117 } }
"""


def panel(metric, column):
    better = "more" if metric.more_is_better else "less"
    yield f'<text class="strong" x="12" y="22">{escape(metric.title)} ({better} is better)</text>'
    for row, (who, value) in enumerate(column.items()):
        entrant, top, length = ENTRANTS[who], TITLE + row * ROW, BAR * value / max(column.values())
        kind = {"kit": "ours", "floor": "floor"}.get(entrant.module, "peer")
        text = f'<text y="{top + 11}"' + (' class="strong"' if who == OURS else "")
        yield f'{text} x="{LABEL - 8}" text-anchor="end">{escape(entrant.label)}</text>'
        yield f'<rect class="{kind}" x="{LABEL}" y="{top}" width="{length:.1f}" height="14" rx="2"/>'
        yield f'{text} x="{LABEL + length + 6:.1f}">{number(value)}</text>'


def chart(results):
    columns = {metric: column for metric in PANELS if (column := results.column(metric))}
    height = TITLE + ROW * len(results.samples) + 10
    size = f'width="{2 * WIDTH}" height="{(len(columns) + 1) // 2 * height}"'
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
        f"<title>agents-kit beside its peers</title><style>{STYLE}</style>",
        f'<rect class="card" {size} rx="8"/>',
    ]
    for place, (metric, column) in enumerate(columns.items()):
        row, side = divmod(place, 2)
        lines += [f'<g transform="translate({side * WIDTH} {row * height})">', *panel(metric, column), "</g>"]
    return "\n".join([*lines, "</svg>\n"])
