"""Each check, on made-up scores and evidence."""

from dataclasses import replace

import numpy as np
import pytest

from raycal.records import About, HalfErrors
from raycal.study.stages import FIXED, ONLINE, SCHEDULE, Design, StageResults
from raycal.study.verdict.conclusion import conclude
from raycal.study.verdict.pick import check_edges
from raycal.study.verdict.prediction import check_drift
from tests.records import HIGHER, conditions
from tests.trust.searches import POOLED, race
from tuners.jobs import CONFIRM, Run
from tuners.plan import Plan
from tuners.space import parse_space

VALUES = range(1, 10)
ACTIONS = {"discrete": True, "freedom": {"valve": 0.5}}
COVERAGE = {"column": "valve", "labels": ["shut", "open"], "shares": [0.5, 0.5]}


def noise(x, seed):
    return np.random.default_rng([x, seed]).normal()


def peak(x, copy, seed):
    return -5 * abs(x - 5) + noise(x, seed)


def verdict(outcome=None, plan=POOLED, stages=None, **changes):
    kinds = list(dict.fromkeys(plan.kinds or "a"))
    evidence = {
        "auto": True,
        "kinds": [{"kind": kind, "used": True, "passed": True, "error": 0.1, "why": ""} for kind in kinds],
        "transitions": 1000,
        "episode_length": 100,
        "forfeit": 0,
        "actions": ACTIONS | {"coverage": [COVERAGE]},
        "outcomes": 20,
        "exit": {"column": "level", "side": "above", "value": 2.5},
    }
    models = [{"kind": kind, "copies": plan.copies // len(kinds)} for kind in kinds]
    unread = {"search": "grid", "space": {}, "reconcile": "", "command": ""}
    about = About(
        metric=HIGHER, conditions=conditions(), models=models, evidence=evidence | changes, **unread
    )
    design = Design(parse_space({"x": list(VALUES)}), plan, 2, [], 0, "all")
    return conclude(
        about, design, stages or StageResults(outcome or race(peak, VALUES, plan))
    ).verdict.to_data()


def failed(found):
    """The level, the checks that lowered it, and the first reason."""
    names = [check["name"] for check in found["checks"] if check["status"] in ("doubtful", "unsupported")]
    return found["level"], names, found["reasons"][0]


def test_a_clear_peak_on_a_good_log_is_trusted_with_reasons():
    level, names, reason = failed(verdict())
    assert (level, names) == ("trusted", []) and "standard errors" in reason


@pytest.mark.parametrize(
    ("score", "level", "name", "words"),
    [
        (lambda x, copy, seed: noise(x, seed), "doubtful", "noise", "--runs"),
        (lambda x, copy, seed: seed % 7, "unsupported", "noise", "exactly the same"),
        (lambda x, copy, seed: x * (9 if copy < 5 else -3) + noise(x, seed), "doubtful", "kinds", "in b,"),
        (lambda x, copy, seed: peak(x, copy, seed) * (copy < 5), "doubtful", "kinds", "correlation"),
        (lambda x, copy, seed: peak(x, copy, seed) if x == 5 else None, "doubtful", "noise", "diverged"),
    ],
)
def test_rankings_that_cannot_be_trusted(score, level, name, words):
    found = verdict(race(score, VALUES))
    assert found["level"] == level and name in failed(found)[1] and words in " ".join(found["reasons"])


def test_a_pick_that_hangs_on_one_block():
    def score(x, copy, seed):
        return peak(x, copy, seed) + (x == 4) * (20 if copy % 5 == 2 else 0.5)

    _, names, reason = failed(verdict(race(score, VALUES)))
    assert names == ["copies"] and "copy 2" in reason


def test_rivals_that_blow_up_do_not_make_the_lead_look_like_noise():
    def score(x, copy, seed):
        return -(10.0 ** (x * (1 + 0.5 * abs(noise(x, seed)))))

    assert "noise" not in failed(verdict(race(score, VALUES)))[1]


@pytest.mark.parametrize(
    ("changes", "level", "name", "words"),
    [
        ({"outcomes": 0}, "unsupported", "outcome", "reach the goal"),
        ({"outcomes": 1}, "doubtful", "outcome", "1 time only"),
        (
            {"actions": ACTIONS | {"coverage": [COVERAGE | {"shares": [0.997, 0.003]}]}},
            *("doubtful", "actions", "actions open"),
        ),
        (
            {"actions": ACTIONS | {"coverage": [], "freedom": {"valve": 0.001}}},
            *("unsupported", "actions", "fixes valve, as under a controller: only 0.1%"),
        ),
        (
            {"actions": ACTIONS | {"coverage": [], "freedom": {"valve": 0.5, "pump": None}}},
            *("doubtful", "actions", "one value of pump"),
        ),
        (
            {"kinds": [{"kind": "a", "used": True, "passed": False, "error": 0.95, "why": ""}]},
            "doubtful",
            "rollouts",
            "95%",
        ),
    ],
)
def test_logs_that_cannot_be_trusted(changes, level, name, words):
    found = failed(verdict(**changes))
    assert found[:2] == (level, [name]) and words in found[2]


def test_leaving_the_data_counts_by_episodes_and_says_where_to_log():
    outcome = race(peak, VALUES, outside=0.01)
    _, names, reason = failed(verdict(outcome))
    assert names == ["outside"] and "63% of episodes" in reason and "level is above 2.5" in reason
    assert verdict(outcome, episode_length=None)["level"] == "trusted"


def test_a_rare_exit_is_doubted_when_its_price_outweighs_the_lead():
    outcome = race(peak, VALUES, outside=0.0002)
    assert verdict(outcome, forfeit=-1)["level"] == "trusted"
    _, names, reason = failed(verdict(outcome, forfeit=-30))
    assert names == ["outside"] and "price of leaving" in reason


def test_one_candidate_one_copy_and_one_kind_are_named():
    plan = Plan(copies=1)
    found = verdict(race(peak, [5], plan), plan)
    assert failed(found)[:2] == ("doubtful", ["noise", "kinds", "copies"])
    assert all("nly 1 " in reason for reason in found["reasons"][:3])


def test_a_study_cut_short_is_never_trusted():
    _, names, reason = failed(verdict(replace(race(peak, VALUES), ending="time-budget", planned=20)))
    assert names == ["finished"] and "time budget" in reason and "9 of 20" in reason


def test_online_runs_play_no_part():
    outcome = race(peak, VALUES)
    online = [Run(x - 1, {"x": x}, ONLINE, 0, seed, -peak(x, 0, seed)) for x in VALUES for seed in range(5)]
    assert verdict(stages=StageResults(outcome, runs=online)) == verdict(outcome)


@pytest.mark.parametrize(
    ("gain", "level", "words"),
    [
        (5, "trusted", "beats"),
        (0, "trusted", "no better"),
        (-5, "doubtful", "worse"),
        (None, "unsupported", "diverged"),
    ],
)
def test_a_schedule_is_held_against_the_best_fixed_candidate(gain, level, words):
    fixed = race(peak, VALUES)
    runs = [Run(4, {"x": 5}, FIXED, copy, copy, (-1) ** copy) for copy in range(10)]
    runs += [Run(4, {"x": 5}, SCHEDULE, copy, copy, gain) for copy in range(10)]
    found = verdict(stages=StageResults(replace(fixed, schedule=[{"x": 5}, {"x": 4}]), fixed, runs))
    (text,) = [check["text"] for check in found["checks"] if check["name"] == "schedule"]
    assert found["level"] == level and words in text and (text in found["reasons"]) == (gain != 5)


@pytest.mark.parametrize(
    ("spec", "pick", "advice"),
    [
        ([1, 2, 3], 3, "x above 3"),
        ([3, 1, 2], 1, "x below 1"),
        ("loguniform(1e-5,1e-1)", 1.2e-5, "x below 1e-05"),
        ("loguniform(1e-5,1e-1)", 1e-4, None),
        ([0, 0.1, 0.3], 0, None),
    ],
)
def test_edges(spec, pick, advice):
    (check,) = check_edges({"x": pick}, parse_space({"x": spec}))
    assert check.status == ("note" if advice else "pass") and (advice or "") in check.text


@pytest.mark.parametrize("values", [[1, 2], ["a", "b", "c"]])
def test_values_without_an_inside_get_no_edge_check(values):
    assert not list(check_edges({"x": values[-1]}, parse_space({"x": values})))


def test_a_ranking_that_turns_on_later_rows():
    pick, rival = {"params": {"lr": 1}, "earlier": 1.0}, {"params": {"lr": 2}, "earlier": 2.0, "later": 2.0}

    def check_halves(rows):
        return check_drift(rows and [HalfErrors(**row) for row in rows])

    assert check_halves([pick | {"later": 2.1}, rival]).status == "pass"
    turned = check_halves([pick | {"later": 3.0}, rival])
    assert (turned.status, turned.figure) == ("doubtful", 0.5) and "later half" in turned.text
    assert {check_halves(h).status for h in (None, [], [pick | {"later": None}, rival])} == {"doubtful"}


@pytest.mark.parametrize(("stage", "level"), [(ONLINE, "trusted"), (FIXED, "doubtful")])
def test_only_runs_that_are_missing_in_the_models_lower_the_verdict(stage, level):
    assert verdict(stages=StageResults(race(peak, VALUES, POOLED), missing={stage}))["level"] == level


@pytest.mark.parametrize(("gain", "level"), [(0, "trusted"), (20, "doubtful")])
def test_a_pick_that_loses_on_fresh_seeds_is_doubted(gain, level):
    outcome = race(peak, VALUES, POOLED)
    fresh = [run for run in outcome.runs if run.stage == CONFIRM]
    rival = outcome.candidates[1]
    outcome.runs.extend(
        replace(run, candidate=rival.candidate, params=rival.params, score=run.score + gain) for run in fresh
    )
    assert verdict(outcome)["level"] == level
