"""The results as Markdown."""

from benchmarks.peers.field import ENTRANTS, OURS
from benchmarks.peers.results import (
    DISK,
    MEMORY,
    METRICS,
    START,
    STEPS_20,
    STEPS_200,
    SYNCS,
    THROUGHPUT,
    number,
    with_spread,
)
from benchmarks.peers.targets import against_peers, large_size, usual_size

BEGIN, END = "<!-- results: begin -->", "<!-- results: end -->"


def progress(figures):
    """One line on a finished process."""
    if "steps" not in figures:
        return f"took {figures['process_seconds']:.1f} s"
    cpu, loop = (figures[name] / figures["steps"] * 1000 for name in ("cpu_seconds", "loop_cpu_seconds"))
    return f"{figures['ms_per_step']:7.2f} ms a step; CPU {cpu:.2f}, of which {loop:.2f} on the event loop"


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)) if rows else ""


def figures_table(results, *metrics):
    metrics = [metric for metric in metrics if results.column(metric)]
    rows = []
    for who, entrant in ENTRANTS.items():
        samples = [results.values(who, metric.figure, *metric.workloads) for metric in metrics]
        if any(samples):
            rows.append([entrant.label, *(with_spread(values) if values else "" for values in samples)])
    return table(["", *(metric.title for metric in metrics)], rows)


def targets_table(rows, head=("Work", "Target", "Measured")):
    verdicts = [[*cells, "met" if met else "**missed**"] for *cells, met in rows]
    return table([*head, "Result"], verdicts)


def server_share(results):
    """An upper bound, since the server's time includes starting the process and the warm-up."""
    shares = [
        f"{results.median(OURS, 'server_cpu_seconds', name) / seconds:.0%} {work}"
        for name, work in (("steps200", "over 200 steps"), ("concurrent100", "with 100 conversations"))
        if (seconds := results.median(OURS, "seconds", name))
    ]
    return (
        f"Of the time that agents-kit took, the server worked for at most {' and '.join(shares)}."
        if shares
        else ""
    )


def peer_wins(results):
    """Every figure on which a peer beats us, whether or not it saves every step."""
    peers = [who for who in results.samples if ENTRANTS[who].module not in ("kit", "floor")]
    lines = []
    for metric in METRICS:
        column, sign = results.column(metric), -1 if metric.more_is_better else 1
        if metric is SYNCS or OURS not in column:
            continue
        winners = [who for who in peers if who in column and sign * column[who] < sign * column[OURS]]
        if named := "; ".join(f"{ENTRANTS[who].label} ({number(column[who])})" for who in winners):
            lines.append(f"- {metric.title}: {named}. agents-kit has {number(column[OURS])}.")
    return "\n".join(lines) or ("On none of these figures." if peers and OURS in results.samples else "")


def tables(results):
    sections = {
        "Against the best peer that saves every step": targets_table(
            against_peers(results), ("Work", "Best peer", "Target", "Our lead", "Round by round")
        ),
        "Speed": figures_table(results, STEPS_20, STEPS_200, THROUGHPUT),
        "Start-up and memory": figures_table(results, START, MEMORY),
        "Disk": figures_table(results, DISK, SYNCS),
        "Other targets": targets_table(usual_size(results)),
        "At ten times the usual size": targets_table(large_size(results)),
        "Where a peer wins": peer_wins(results),
        "The scripted server's share": server_share(results),
        "Failures": "\n".join(f"- {failure.splitlines()[0]}" for failure in results.failures),
    }
    heading = (
        f"Medians of {results.rounds} {'round' if results.rounds == 1 else 'rounds'} on {results.machine}.\n"
        "The lowest and the highest sample follow in brackets."
    )
    return (
        "\n\n".join([heading, *(f"### {title}\n\n{text}" for title, text in sections.items() if text)]) + "\n"
    )


def rewrite(page, tables):
    before, rest = page.read_text().split(BEGIN)
    _, after = rest.split(END)
    picture = "![Bar charts of the figures below](performance.svg)"
    page.write_text(f"{before}{BEGIN}\n\n{picture}\n\n{tables}\n{END}{after}")
