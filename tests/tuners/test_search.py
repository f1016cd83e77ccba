import os
import signal
import time
from pathlib import Path

import pytest
import ray

from tests.tuners.objectives import drive, hill
from tuners.errors import SetupError, TrialError
from tuners.plan import Execution, Plan
from tuners.racing import Race
from tuners.search import evaluate, full_design, search
from tuners.space import parse_space

pytestmark = pytest.mark.usefixtures("local_ray")

SPACE = {"x": "uniform(2,4)"}
ONE = Execution(workers=1)


@pytest.fixture(scope="module", autouse=True)
def every_cpu_free(local_ray):
    """These tests count free CPUs, and one waits for both, so they must not depend on the tests before."""
    local_ray()


def without_ray(plan):
    race = Race(parse_space(SPACE), plan)
    drive(race, hill)
    return race.outcome()


def assert_cpus_come_free():
    deadline = time.monotonic() + 20
    while ray.available_resources().get("CPU") != 2:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def hang(job):
    time.sleep(600)


def test_a_search_matches_its_race_keeps_its_workers_and_leaves_no_trace(tmp_path, monkeypatch, capfd):
    def objective(job):
        return job.runs([run.score for run in hill(job)], [{"pid": os.getpid()}] * len(job.cells))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    plan, journal, progress = Plan(search="optuna", trials=12), [], []
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGINT)
    outcome = search(objective, SPACE, plan, Execution(on_finish=journal.extend, on_progress=progress.append))

    assert outcome.candidates == without_ray(plan).candidates
    assert len({run.details["pid"] for run in journal}) <= 2
    assert (progress[0].done, progress[-1].done, progress[-1].left) == (0, len(outcome.runs), 0)
    assert capfd.readouterr() == ("", "")
    session = Path(ray.nodes()[0]["RayletSocketName"]).parents[1]
    assert not list(tmp_path.iterdir()) + list(session.glob("artifacts/*/*"))
    assert (dict(os.environ), signal.getsignal(signal.SIGINT)) == (environment, handler)
    assert_cpus_come_free()
    assert search(hang, SPACE, plan, finished=journal) == outcome


def test_a_killed_worker_costs_a_retry_and_no_score(tmp_path):
    def objective(job):
        if job.candidate == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return hill(job)

    assert search(objective, SPACE, Plan(runs=3), ONE) == without_ray(Plan(runs=3))
    assert (tmp_path / "killed").exists()


def test_a_worker_that_always_dies_ends_the_search():
    with pytest.raises(TrialError, match=r"candidate 0 \(x=2.0\) died"):
        search(lambda job: os._exit(1), SPACE, execution=Execution(workers=1, retries=0))


def test_an_exception_stops_the_search_with_its_traceback():
    def users_code(job):
        return hang(job) if job.candidate else {}["learning_rate"]

    with pytest.raises(TrialError, match=r"(?s)candidate 0.*in users_code.*KeyError: 'learning_rate'"):
        search(users_code, SPACE)
    assert_cpus_come_free()


def test_a_hung_trial_meets_its_time_limit():
    with pytest.raises(TrialError, match=r"time limit of 0\.2 s"):
        search(hang, SPACE, execution=Execution(workers=1, trial_timeout=0.2))


def test_a_time_budget_waits_for_one_result_and_no_more():
    outcome = search(
        lambda job: hang(job) if job.candidate else hill(job),
        SPACE,
        Plan(),
        Execution(workers=1, time_budget=0),
    )
    assert (outcome.ending, outcome.best.candidate, outcome.planned) == ("time-budget", 0, 5)


def test_a_journal_that_fails_stops_the_search_with_its_own_error():
    def full_disk(runs):
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space left"):
        search(hill, SPACE, execution=Execution(workers=1, on_finish=full_disk))


def test_ctrl_c_does_not_wait_for_the_trial():
    driver = os.getpid()

    def objective(job):
        os.kill(driver, signal.SIGINT)
        hang(job)

    with pytest.raises(KeyboardInterrupt):
        search(objective, SPACE, execution=ONE)
    assert_cpus_come_free()


def test_evaluate_runs_only_what_is_missing():
    jobs = full_design({4: {"x": 1}, 7: {"x": 3}}, "online", Plan(copies=1, runs=3))
    expected, journal = [run for job in jobs for run in hill(job)], []
    assert evaluate(hill, jobs, Execution(workers=1, on_finish=journal.extend), expected[:2]) == expected
    assert journal == expected[2:]


@pytest.mark.parametrize(
    ("execution", "message"),
    [
        (Execution(cpus=3), "needs 3 CPU, but no node has more than 2 CPU"),
        (Execution(gpus=64, workers=2), "needs 1 CPU and 64 GPU"),
        (Execution(memory=10**15), r"1,000,000\.0 GB of memory, but no node has more than 2 CPU and .* GB"),
    ],
)
def test_resources_that_cannot_be_met_fail_at_the_start(execution, message):
    with pytest.raises(SetupError, match=message):
        search(hill, SPACE, execution=execution)


def test_an_elastic_search_shows_its_demand_and_keeps_its_order():
    waiting, order = [], []

    def note(runs):
        order.append(runs[0].candidate)
        waiting.append(
            sum(group["state"] == "PENDING" for group in ray.util.placement_group_table().values())
        )

    plan = Plan(trials=8, runs=1)
    assert search(hill, SPACE, plan, Execution(cpus=2, elastic=True, on_finish=note)) == without_ray(plan)
    assert max(waiting) == 1
    assert order == list(range(8))


def test_a_search_never_starts_ray(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda *args, **options: pytest.fail("Ray was started"))
    with pytest.raises(SetupError, match="Ray is not running"):
        search(hill, SPACE)
