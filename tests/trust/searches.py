"""Searches on made-up scores, without Ray."""

from tuners.plan import Plan
from tuners.racing import Race
from tuners.space import parse_space

POOLED = Plan(copies=10, runs=5, kinds=["a"] * 5 + ["b"] * 5, blocks=5)


def race(score, values, plan=POOLED, outside=0.0):
    """`score(x, copy, seed)` for each x of `values`."""
    planner = Race(parse_space({"x": list(values)}), plan)
    while not planner.finished:
        job = planner.next_job()
        details = [{"outside": outside, "curve": [0.0]} for _ in job.cells]
        planner.record(job.runs([score(job.params["x"], *cell) for cell in job.cells], details))
    return planner.outcome()
