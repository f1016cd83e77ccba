import json
from dataclasses import asdict, replace
from statistics import fmean

import optuna
import pytest

from tests.tuners.objectives import drive, hill, noise
from tuners.jobs import CONFIRM, SEARCH, Run
from tuners.optuna_source import save_study
from tuners.plan import SEARCHES, Plan
from tuners.racing import Race
from tuners.search import replay
from tuners.space import canonical_json, parse_space

LINE = parse_space({"x": "uniform(0,6)"})


def finish(space, plan, objective=hill, finished=(), **options):
    race = Race(parse_space(space), plan, finished)
    journal = drive(race, objective, **options)
    return race.outcome(), journal


def keys(runs):
    return [(canonical_json(run.params), run.stage, run.cell) for run in runs]


@pytest.mark.parametrize("search", SEARCHES)
def test_the_result_depends_on_the_seed_and_not_on_workers_or_their_order(search):
    plan = Plan(search=search, trials=14)
    alone, _ = finish(LINE, plan)
    assert abs(alone.best.params["x"] - 3) < 0.8
    assert finish(LINE, plan, workers=7, seed=1)[0] == alone
    assert finish(LINE, replace(plan, single_runs=True), workers=3, seed=2)[0] == alone
    assert finish(LINE, replace(plan, seed=1))[0].best.score != alone.best.score


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("single_runs", [False, True])
def test_resuming_again_and_again_repeats_nothing_and_changes_nothing(search, single_runs):
    plan = Plan(search=search, trials=13, copies=3, runs=6, single_runs=single_runs)
    journal = []
    while replay(LINE, plan, journal).ending == "unfinished":
        _, new = finish(
            LINE, plan, finished=journal, workers=4, seed=len(journal), limit=11 if single_runs else 2
        )
        journal += [Run(**json.loads(json.dumps(asdict(run)))) for run in new]
    assert len(set(keys(journal))) == len(journal)
    assert replay(LINE, plan, journal) == finish(LINE, plan)[0]


@pytest.mark.parametrize("search", SEARCHES)
def test_a_larger_budget_extends(search):
    small, large = Plan(search=search, trials=10, runs=3), Plan(search=search, trials=19, runs=8)
    _, journal = finish(LINE, small)
    outcome, new = finish(LINE, large, finished=journal)
    assert outcome == finish(LINE, large)[0]
    assert not set(keys(journal)) & set(keys(new))
    assert len(set(keys(journal)) & set(keys(outcome.runs))) >= 50


@pytest.mark.parametrize("search", SEARCHES)
def test_a_finite_space_ends_when_exhausted(search):
    space = {"x": "randint(1,6)", "hidden": "[8],[8,8]", "gamma": 0.9}
    outcome, _ = finish(space, Plan(search=search, trials=100, runs=1))
    assert len({canonical_json(s.params) for s in outcome.candidates}) == len(outcome.candidates) == 12


def test_a_grid_cuts_ranges_to_fit_the_trials():
    outcome, _ = finish({"x": "uniform(0,6)", "y": "a,b"}, Plan(trials=9, runs=1))
    assert sorted(s.params["x"] for s in outcome.candidates) == [0, 0, 2, 2, 4, 4, 6, 6]


def test_without_racing_every_candidate_meets_the_same_seeds_in_full():
    outcome, journal = finish({"x": [0, 3, 9]}, Plan(racing=False, copies=3, runs=5))
    cells = [{run.cell for run in journal if run.candidate == candidate} for candidate in range(3)]
    assert cells[0] == cells[1] == cells[2]
    assert len({cell.seed for cell in cells[0]}) == 15
    assert (outcome.ending, len(journal)) == ("complete", 45)


def test_racing_stops_those_behind_and_confirms_on_fresh_seeds():
    outcome, journal = finish({"x": [-3, 3, 9]}, Plan())
    assert (outcome.ending, [s.runs for s in outcome.candidates]) == ("settled", [15, 5, 5])
    fresh = [run for run in journal if run.stage == CONFIRM]
    assert outcome.best.score == pytest.approx(fmean(run.score for run in fresh))
    assert not {run.seed for run in fresh} & {run.seed for run in journal if run.stage == SEARCH}


@pytest.mark.parametrize("runs", [1, 2, 3, 7])
def test_no_candidate_exceeds_the_most_runs(runs):
    outcome, _ = finish({"x": [3], "y": range(8)}, Plan(runs=runs), workers=4)
    assert max(s.runs for s in outcome.candidates) == 5 * runs


def test_the_reported_score_carries_no_winners_bias():
    def picks(racing):
        plans = [Plan(seed=seed, runs=3, racing=racing) for seed in range(100)]
        return fmean(finish({"x": [3], "y": range(6)}, plan)[0].best.score for plan in plans)

    assert abs(picks(racing=True)) < 0.15
    assert picks(racing=False) > 0.25


def test_a_stopped_candidate_returns_when_the_leader_diverges_on_fresh_seeds():
    def treacherous(job):
        return (
            job.runs([None] * len(job.cells)) if job.stage == CONFIRM and job.params["x"] == 3 else hill(job)
        )

    outcome, _ = finish({"x": [3, 6, 12]}, Plan(), treacherous)
    assert [s.params["x"] for s in outcome.candidates] == [6, 12, 3]
    assert outcome.best.confirmed


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("racing", [True, False])
def test_when_all_diverge_there_is_no_pick(search, racing):
    plan = Plan(search=search, trials=10, runs=3, racing=racing)
    outcome, _ = finish(LINE, plan, lambda job: job.runs([float("nan")] * len(job.cells)))
    assert (outcome.ending, outcome.best, outcome.shortlist) == ("diverged", None, [])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("single_runs", [False, True])
def test_the_best_so_far_is_sound_at_every_moment(single_runs):
    def steep(job):
        return job.runs(
            None if job.params["x"] == 0 and c.copy == 1 else 99 * job.params["x"] + noise(job, c)
            for c in job.cells
        )

    race = Race(parse_space({"x": [2, 0, 1], "y": "a,b"}), Plan(single_runs=single_runs, runs=4))
    assert race.outcome().best is None
    while not race.finished:
        assert race.progress().left > 0
        drive(race, steep, limit=1)
        assert race.outcome().best.params["x"] == 2
    assert (race.progress().done, race.progress().left) == (len(race.outcome().runs), 0)


def test_a_free_worker_speculates_on_the_leader():
    race = Race(parse_space({"x": [0, 3, 4]}), Plan())
    *quick, _slow = (race.next_job() for _ in range(3))
    for job in quick:
        race.record(hill(job))
    assert race.next_job() is None
    assert race.speculative_job().params == {"x": 3}


def test_optuna_beats_random_search_at_equal_cost():
    def distance(params):
        return sum((value - 1) ** 2 for value in params.values())

    def bowl(job):
        return job.runs(-distance(job.params) + noise(job, cell) for cell in job.cells)

    def miss(search):
        space = dict.fromkeys("xyz", "uniform(-5,5)")
        plans = [Plan(search=search, trials=40, runs=1, seed=seed) for seed in range(6)]
        return fmean(distance(finish(space, plan, bowl)[0].best.params) for plan in plans)

    assert miss("optuna") < 0.6 * miss("random")


@pytest.mark.parametrize(("sampler", "trials"), [("tpe", 40), ("gp", 20)])
def test_optuna_learns_that_divergence_is_bad(sampler, trials):
    def cliff(job):
        return job.runs([None] * len(job.cells)) if job.params["x"] > 4 else hill(job, spread=0.1)

    outcome, _ = finish(
        {"x": "uniform(0,12)"}, Plan(search="optuna", sampler=sampler, trials=trials, runs=1), cliff
    )
    assert fmean(s.diverged > 0 for s in outcome.candidates if s.candidate >= 8) <= 0.4  # 2/3 at random


def test_the_study_opens_in_optuna(tmp_path, monkeypatch):
    space = parse_space({"x": "uniform(0,6)", "hidden": "[8],[8,8]", "n": "randint(1,9)", "gamma": 0.9})
    outcome, _ = finish(space, Plan(search="optuna", trials=10, runs=1))
    folder = tmp_path / "50% of what?"
    folder.mkdir()
    for _ in range(2):
        save_study(outcome.candidates, space, folder / "optuna.db", "demo", negate=True)
    monkeypatch.chdir(folder)
    study = optuna.load_study(study_name="demo", storage="sqlite:///optuna.db")
    assert len(study.trials) == 10
    assert study.best_value == -max(s.score for s in outcome.candidates)
    assert set(optuna.importance.get_param_importances(study)) == {"x", "hidden", "n"}
    assert [path.name for path in folder.iterdir()] == ["optuna.db"]
