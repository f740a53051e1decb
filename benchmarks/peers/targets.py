"""The targets. Each function yields the cells of a row and whether it is met, for what was measured."""

from benchmarks.peers.field import ENTRANTS, FLOOR, OURS
from benchmarks.peers.results import (
    DISK,
    MEMORY,
    START,
    STEPS_20,
    STEPS_200,
    THROUGHPUT,
    number,
    spread,
    with_spread,
)

LEADS = (
    ("Time per step, 20 steps", STEPS_20, 3),
    ("Time per step, 200 steps", STEPS_200, 9),
    ("100 conversations at once", THROUGHPUT, 10),
    ("Process start to first reply", START, 3),
    ("Peak memory", MEMORY, 1.8),
)
"""How many times better agents-kit is to be than the best peer that saves every step."""


def against_peers(results):
    for work, metric, goal in LEADS:
        column = results.column(metric)
        rivals = [who for who in column if ENTRANTS[who].rival]
        if OURS in column and rivals:
            best = (max if metric.more_is_better else min)(rivals, key=column.get)
            samples = (results.values(who, metric.figure, *metric.workloads) for who in (OURS, best))
            by_round = [lead(metric, *pair) for pair in zip(*samples, strict=False)]
            ratio = lead(metric, column[OURS], column[best])
            yield (
                work,
                ENTRANTS[best].label,
                f"{goal} times",
                f"{ratio:.2f} times",
                spread(by_round),
                ratio >= goal,
            )


def lead(metric, our_value, peers_value):
    return our_value / peers_value if metric.more_is_better else peers_value / our_value


def ours(results, workload, *figures):
    """Yield our medians of these figures, if the workload was run."""
    if workload in results.samples.get(OURS, {}):
        yield [results.median(OURS, figure, workload) for figure in figures]


def usual_size(results):
    if {OURS, FLOOR} <= (times := results.column(STEPS_200)).keys():
        ratio = times[OURS] / times[FLOOR]
        yield "Time per step, 200 steps", "at most 2 times the synced floor", f"{ratio:.2f} times", ratio <= 2
    yield from disk(results)


def disk(results):
    at_20, at_200, at_400 = (results.median(OURS, DISK.figure, f"steps{steps}") for steps in (20, 200, 400))
    if at_200:
        yield "Disk after 200 steps", "at most 300 KB", f"{number(at_200)} KB", at_200 <= 300
    if at_20 and at_200 and at_400:
        early, late = (at_200 - at_20) / 180, (at_400 - at_200) / 200
        measured = f"{early:.2f} KB a step up to 200, {late:.2f} up to 400"
        yield "Disk growth", "linear, within 20%", measured, late <= 1.2 * early


def large_size(results):
    if usual := results.column(THROUGHPUT).get(OURS):
        for [rate] in ours(results, "concurrent1000", "steps_per_second"):
            rates = with_spread(results.values(OURS, "steps_per_second", "concurrent1000"))
            target, measured = "no error, 70% of the rate at 100", f"{rate / usual:.0%}, at {rates} steps/s"
            yield "1,000 conversations at once", target, measured, rate >= 0.7 * usual
    for few, many, page in ours(results, "stored", "few_ms", "many_ms", "page_ms"):
        measured = f"{growth(few, many)}; {number(page)} ms a page of 100"
        yield "Opening, 10,000 stored", "at most 1.5 times that with 10", measured, many <= 1.5 * few
    for early, late in ours(results, "churn", "early_mb", "late_mb"):
        measured = f"{number(early)} MB at step 10,000, {number(late)} at the end"
        yield "Memory over 50,000 steps", "flat, within 5%", measured, late <= 1.05 * early
    for burst, commits, short in ours(results, "stream", "burst_us", "commits", "short_commits"):
        at_once, paced = (
            with_spread(results.values(OURS, name, "stream")) for name in ("burst_us", "paced_us")
        )
        measured = f"{at_once} µs; {paced} if they arrive one by one"
        yield "A stream of 10,000 deltas", "under 50 µs of CPU a delta", measured, burst < 50
        measured = f"{commits:.0f} commits; {short:.0f} for 10 deltas"
        yield "A stream of 10,000 deltas", "no commit per delta", measured, commits < short + 10
    for seconds, refused, few, many in ours(results, "long", "seconds", "refused", "few_ms", "many_ms"):
        # An invalid request or an unfinished prompt fails the measurement, which then has no figures.
        measured = f"{number(seconds)} s, {refused} requests refused as too long"
        yield "2,000 prompts in a 4,096-token window", "finishes, every request valid", measured, True
        yield (
            "Reopening after 2,000 prompts",
            "at most 1.5 times that after 200",
            growth(few, many),
            many <= 1.5 * few,
        )


def growth(few_ms, many_ms):
    return f"{many_ms / few_ms:.2f} times ({number(many_ms)} ms against {number(few_ms)})"
