"""The numbers behind the figures."""

import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

import raycal
from raycal.agents.scoring import Scoring
from raycal.logs.build import from_transitions
from raycal.records import Candidate
from raycal.report.sensitivity import importance, profile
from raycal.report.study_figures import score_limits
from raycal.report.study_page import summarise_curve
from raycal.report.survey import baseline, survey
from raycal.tasks.kinds import task_for
from tests.records import HIGHER, LOWER
from tests.report.studies import ODD
from tuners.importance import importances
from tuners.space import parse_space


@pytest.mark.parametrize(("metric", "sign"), [(HIGHER, 1), (LOWER, -1)])
def test_importance_follows_the_metrics_direction(metric, sign):
    space = {"a": [0, 1, 2], "b": ["x", "y"], "c": [[1], None]}
    grid = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
    rows = [Candidate.model_construct(params=p, score=sign * (4 * p["a"] + (p["b"] == "x"))) for p in grid]
    expected = importances(grid, [4 * p["a"] + (p["b"] == "x") for p in grid], parse_space(space))
    assert importance(rows, space, metric) == expected and list(expected) == ["a", "b", "c"]


def test_a_profile_holds_the_best_candidate_of_each_level():
    rows = [
        Candidate.model_construct(params={"a": a}, rank=rank)
        for rank, a in enumerate([3, 3, 1, 4, 2, 1], start=1)
    ]
    assert [row.rank for row in profile(rows, "a", 10)] == [1, 3, 4, 5]
    assert [row.rank for row in profile(rows, "a", 2)] == [1, 3]


def test_a_curve_beats_the_baseline_only_once_it_stays_ahead():
    found = summarise_curve([1, 6, 4, 7, None], [0, -3, 2, 5, None], 5, 1000, 1)
    assert found == {"start": 1, "worst": -3, "end": 7, "ahead": 600}
    assert summarise_curve([9, 6, 4, 7], [12, 7, 5, 8], 5, 1000, -1) == {
        "start": 9,
        "worst": 12,
        "end": 7,
        "ahead": None,
    }


def test_an_error_that_blew_up_lies_off_the_scale():
    assert score_limits([2, 50, None, 1e30], LOWER) == (2, 50)


@pytest.mark.parametrize(("metric", "expected"), [("steps", (2 * 2 + 6 * 6) / 8), ("episodes", (2 + 6) / 2)])
def test_the_logged_behaviour_is_scored_like_a_run_on_its_whole_episodes(metric, expected):
    states, ended = np.arange(11), np.isin(np.arange(11), [1, 7])  # 2 steps, 6 steps, and 3 that are cut off
    log = from_transitions(states, states % 2, np.ones(11), states + 1, ended, ended & False, time_limit=10)
    assert baseline(log, task_for(log), Scoring(metric=metric))["score"] == pytest.approx(expected)


def test_holding_the_last_reading_misses_a_ramp_by_its_discounted_rise():
    log = raycal.read_log(pd.DataFrame({"level": np.arange(400) / 10}), predict="level")
    rise = 0.1 / (1 - 0.5) ** 2
    assert baseline(log, task_for(log, 0.5), Scoring())["score"] == pytest.approx(rise, rel=1e-3)


def test_coverage_counts_each_action_and_rollouts_follow_held_out_rows(log):
    model = raycal.fit(log, "knn", copies=3)
    found = survey(log, None, [model], Scoring(), 0)
    for each in found["coverage"]:
        assert [sum(row["counts"]) for row in each["rows"]] == np.bincount(log.actions).tolist()
    for each in found["rollouts"]:
        unseen = log.states[log.rows[model.blocks == 0] + 1, log.columns.index(each["column"])]
        assert np.abs(np.subtract.outer(each["log"], unseen)).min(1).max() < 1e-5
        assert len(each["log"]) == len(each["models"]["knn"]) > 100 and each["log"] != each["models"]["knn"]


def test_a_wide_log_is_stored_small_with_its_target_first(prediction):
    stored = (prediction / "models" / "survey.json").read_bytes()
    found = json.loads(stored)
    assert len(stored) < 50_000
    assert found["coverage"][0]["column"] == found["rollouts"][0]["column"] == ODD
    assert [row["label"] for row in found["coverage"][0]["rows"]] == ["log", "later log"]
