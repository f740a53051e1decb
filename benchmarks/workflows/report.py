"""The results as Markdown. Each part gives its figures, and its rows for the table of targets."""

from benchmarks.peers.report import table, targets_table
from benchmarks.peers.results import number
from benchmarks.workflows.field import ENTRANTS, OURS
from benchmarks.workflows.measures import best_form

TIMES_THE_PEER = 3
LINEAR_WITHIN = 1.25
IDLE_SHARE = 0.01
TITLES = {"row": "{:,} steps in a row", "fan": "A fan-out of {:,} steps"}


def rates(case, steps, found):
    title, rows, best = TITLES[case].format(steps), [], {}
    for who, forms in found.items():
        form = best_form(forms)
        best[who], syncs = forms[form]["rate"], forms[form].get("syncs")
        others = [
            f"`{name}` {'under ' if it['stopped'] else ''}{number(it['rate'])}"
            for name, it in forms.items()
            if name != form
        ]
        counted = "not counted" if syncs is None else number(syncs)
        rows.append([ENTRANTS[who].label, number(best[who]), f"`{form}`", counted, ", ".join(others)])
    figures = table([title, "Steps/s", "Best form", "Syncs per step", "Other forms, steps/s"], rows)
    ours = best.pop(OURS, None)
    if ours is None or not best:
        return figures, []
    peer = max(best, key=best.get)
    ratio = ours / best[peer]
    measured = f"{ratio:.2f} times ({ENTRANTS[peer].label})"
    return figures, [(title, f"{TIMES_THE_PEER} times the better peer", measured, ratio >= TIMES_THE_PEER)]


def resumes(seconds):
    sizes, rows, targets = sorted({steps for _, steps in seconds}), [], []
    for case, name in (("row", "steps in a row"), ("fan", "a map")):
        rows.append([name.capitalize(), *(number(seconds[case, steps]) for steps in sizes)])
        least, most = (1e6 * seconds[case, steps] / steps for steps in (sizes[0], sizes[-1]))
        measured = f"{number(least)} µs a step at {sizes[0]:,}, {number(most)} at {sizes[-1]:,}"
        target = f"linear, within {LINEAR_WITHIN - 1:.0%}"
        targets.append((f"Resuming {name}", target, measured, most <= LINEAR_WITHIN * least))
    return table(["Seconds to resume", *(f"{steps:,} steps" for steps in sizes)], rows), targets


def sleepers(found):
    rows = [
        [f"{jobs:,}", f"{it['starter_tasks']:g}", f"{it['worker_tasks']:g}", f"{it['share']:.2%}"]
        for jobs, it in found.items()
    ]
    head = [
        "Sleeping jobs",
        "Tasks where they were started",
        "Tasks in a worker",
        "The worker's share of a core",
    ]
    one, many, title = found[1], found[max(found)], f"{max(found):,} sleeping jobs"
    more = max(many[name] - one[name] for name in ("starter_tasks", "worker_tasks"))
    return table(head, rows), [
        (title, "no more tasks than with one", f"{more:g} more", more <= 0),
        (title, f"an idle worker under {IDLE_SHARE:.0%}", f"{many['share']:.2%}", many["share"] < IDLE_SHARE),
    ]


def tables(parts):
    targets = targets_table([row for _, rows in parts for row in rows])
    return "\n\n".join(filter(None, [*(figures for figures, _ in parts), targets]))
