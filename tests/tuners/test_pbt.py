import os
import signal
from itertools import accumulate
from statistics import fmean

import pytest

from tests.tuners.objectives import Climber
from tuners.errors import SetupError, SharedStorageError, TrialError
from tuners.pbt import require_shared_storage, train_population
from tuners.plan import Execution, Plan
from tuners.population import Population
from tuners.space import parse_space

SPACE = parse_space({"rate": "uniform(0,1)", "width": "8,16,32"})
PLAN = Plan(trials=6, copies=2, runs=1)
INTERVALS = 6


def without_ray(plan=PLAN, intervals=INTERVALS):
    population = Population(SPACE, plan, intervals, frozen=["width"])
    heights = [0.0] * population.size
    while not population.finished:
        starts = population.starts[-1]
        heights = [heights[start.parent] + start.params["rate"] for start in starts]
        for member, start in enumerate(starts):
            score = None if start.params["rate"] > 0.9 else heights[member]
            population.record(population.job(member).runs([score] * len(population.cells)))
    return population


def train(build, storage, finished=(), **options):
    execution = Execution(**options)
    return train_population(
        build, SPACE, PLAN, execution, finished, intervals=INTERVALS, storage=storage, frozen=["width"]
    )


def test_mutations_stay_in_bounds_and_diverged_members_are_replaced():
    population = without_ray(Plan(trials=8, copies=1, runs=1), intervals=30)
    replaced = 0
    for before, after in zip(population.starts, population.starts[1:], strict=False):
        replaced += sum(start.params["rate"] > 0.9 for start in before)
        for start in after:
            assert 0 <= start.params["rate"] <= 1
            assert before[start.parent].params["rate"] <= 0.9
            assert start.params["width"] == before[start.parent].params["width"]
    assert replaced > 3


def test_replaying_the_schedule_gives_the_winners_score():
    outcome = without_ray(intervals=20).outcome()
    rates = [params["rate"] for params in outcome.schedule]
    assert len(rates) == 20
    assert len(set(rates)) > 1
    assert outcome.best.params == outcome.schedule[0]
    assert outcome.best.score == pytest.approx(fmean(accumulate(rates)))


def test_a_population_that_diverges_has_no_schedule():
    population = Population(SPACE, PLAN, INTERVALS)
    for member in range(population.size):
        population.record(population.job(member).runs([1, None]))
    outcome = population.outcome()
    assert (outcome.ending, outcome.best, outcome.schedule) == ("diverged", None, None)


def test_a_space_with_nothing_to_mutate_is_refused():
    with pytest.raises(SetupError, match="nothing to mutate"):
        Population(SPACE, PLAN, INTERVALS, frozen=["rate", "width"])


def test_a_clone_has_its_donors_state_and_really_uses_the_mutated_value(local_ray, tmp_path):
    """A climber's score is the sum of the rates in its optimiser, which `load` sets to the donor's."""
    storage, folders = tmp_path / "checkpoints", []

    def build(job):
        (tmp_path / f"pid-{os.getpid()}").touch()
        return Climber(job)

    outcome = train(build, storage, on_progress=lambda _: folders.append(len(list(storage.glob("pbt-*")))))
    assert outcome == without_ray().outcome()
    assert max(folders) <= 2
    assert [path.name for path in storage.iterdir()] == ["pbt-5"]
    assert len(list(tmp_path.glob("pid-*"))) <= 3


def test_members_stay_in_step_when_tune_loses_its_own_checkpoints(local_ray, tmp_path, monkeypatch):
    """A member in the wrong interval would train, and write checkpoints, without end."""
    monkeypatch.setattr("ray.tune.experiment.Trial.checkpoint", None)
    journal = []

    def record(runs):
        journal.append(runs)
        assert len(journal) <= PLAN.trials * INTERVALS

    assert train(Climber, tmp_path, on_finish=record) == without_ray().outcome()


def test_it_survives_a_killed_worker_and_resumes_in_mid_interval(local_ray, tmp_path):
    journal = []

    def build(job):
        if job.stage == "pbt-4" and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return Climber(job)

    def interrupt(runs):
        if len(journal) == 2 * 16:
            raise KeyboardInterrupt
        journal.extend(runs)

    with pytest.raises(KeyboardInterrupt):
        train(build, tmp_path, on_finish=interrupt)
    with pytest.raises(SetupError, match="cannot resume without its checkpoint"):
        train(build, tmp_path / "elsewhere", list(journal))
    outcome = train(build, tmp_path, list(journal), on_finish=journal.extend)
    assert outcome == without_ray().outcome()
    assert len(journal) == len(outcome.runs)
    assert (tmp_path / "killed").exists()


def test_a_cluster_that_can_grow_needs_shared_storage(local_ray, tmp_path):
    with pytest.raises(SharedStorageError, match="all of them can reach"):
        train(Climber, tmp_path, elastic=True)
    require_shared_storage(tmp_path, shared=True, elastic=True)
    require_shared_storage(tmp_path, shared=False, elastic=False)


def test_an_exception_in_a_member_stops_the_training(local_ray, tmp_path):
    with pytest.raises(TrialError, match="ZeroDivisionError"):
        train(lambda job: 1 / 0, tmp_path)
