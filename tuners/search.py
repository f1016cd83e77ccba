"""Search a space, or run a fixed list of jobs, on Ray Tune. PBT is in `tuners.pbt`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tuners.jobs import Job, JobQueue, Objective, Run, make_cells
from tuners.outcome import Outcome
from tuners.plan import Execution, Plan
from tuners.racing import Race
from tuners.space import Params, parse_space


def search(
    objective: Objective,
    space: Mapping[str, Any],
    plan: Plan | None = None,
    execution: Execution | None = None,
    finished: Sequence[Run] = (),
) -> Outcome:
    """Find the candidate with the highest score. The runs in `finished` are not made again."""
    execution = execution or Execution()
    out_of_time = execution.start_clock()
    race = Race(parse_space(space), plan or Plan(), finished)
    _execute(objective, race, execution, out_of_time)
    return race.outcome("time-budget")


def replay(space: Mapping[str, Any], plan: Plan, finished: Sequence[Run]) -> Outcome:
    """Where a search stands after these runs. It needs no Ray."""
    return Race(parse_space(space), plan, finished).outcome()


def evaluate(
    objective: Objective,
    jobs: Sequence[Job],
    execution: Execution | None = None,
    finished: Sequence[Run] = (),
) -> list[Run]:
    """The jobs' runs in order. Under a time budget, those that finished within it."""
    execution = execution or Execution()
    queue = JobQueue(jobs, finished)
    _execute(objective, queue, execution, execution.start_clock())
    return queue.runs(jobs)


def full_design(candidates: Mapping[int, Params], stage: str, plan: Plan) -> list[Job]:
    """Jobs that give every candidate all the plan's runs on every copy, with the seeds of this stage."""
    size = plan.round_size
    rounds = [range(start, min(start + size, plan.runs)) for start in range(0, plan.runs, size)]
    jobs = [
        Job(candidate, params, stage, make_cells(plan.seed, stage, plan.copies, runs))
        for runs in rounds
        for candidate, params in candidates.items()
    ]
    return [single for job in jobs for single in job.split()] if plan.single_runs else jobs


def _execute(
    objective: Objective, queue: JobQueue, execution: Execution, out_of_time: Callable[[], bool]
) -> None:
    execution.report(queue.progress())
    if not queue.finished:
        from tuners.dispatch import run_queue  # Tune takes a second to import

        run_queue(objective, queue, execution, out_of_time)
