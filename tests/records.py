"""Made-up records, with usual values for what a test does not care about."""

from raycal.records import Conditions, Metric

HIGHER = Metric(name="score", meaning="", higher_is_better=True, range=None)
LOWER = Metric(name="RMSE", meaning="", higher_is_better=False, range=None)


def conditions(**changes):
    usual = {"agent": "dqn", "task": "discrete", "steps": 1000, "online_steps": 1000, "time_limit": 100}
    unset = dict.fromkeys(["period_s", "gamma", "weights"])
    return Conditions(**usual | unset | {"observations": [], "scaling": "scaling.json"} | changes)
