"""Whole study folders without Ray: real logs and models, and a journal of made-up scores."""

import math
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pandas as pd

import raycal
from raycal.study.stages import JournalReader
from tuners.jobs import JobQueue
from tuners.population import Population
from tuners.racing import Race

ODD = "<b>$x$ [°C]"


class Stopped(Exception):
    pass


def peak(params):
    """Best at lr 0.01, a little worse with more exploration, and diverged from lr 1."""
    lr = params.get("lr", 0.01)
    return math.nan if lr >= 1 else -20 - 10 * (math.log10(lr) + 2) ** 2 - 5 * params.get("epsilon", 0)


class MadeUp(JournalReader):
    """Journals `truth(params)` and a little noise for each run, and stops after `trials`."""

    def __init__(self, journal, truth, sign, trials):
        super().__init__(journal.runs)
        self.journal, self.truth, self.sign, self.trials = journal, truth, sign, trials

    def make(self, job, details=True):
        if self.trials == 0:
            raise Stopped
        self.trials -= 1
        mean = self.truth(job.params["schedule"][-1] if "schedule" in job.params else job.params)
        scores = [
            mean + np.random.default_rng([cell.seed, job.candidate]).normal(0, 0.3) for cell in job.cells
        ]
        curves = [(self.sign * score * np.linspace(1.5, 0.5, 20)).tolist() for score in scores]
        curves = [[None] * 20] * len(scores) if math.isnan(mean) else curves
        runs = job.runs(scores, [{"outside": 0.01, "curve": curve} for curve in curves] if details else None)
        self.journal.record(runs)
        return runs

    def work(self, queue):
        while not queue.finished:
            queue.record(self.make(queue.next_job()))

    def search(self, design, title):
        self.work(Race(design.space, design.plan, list(self.finished)))
        return super().search(design, title)

    def train_population(self, design, intervals):
        population = Population(design.space, design.plan, intervals, design.frozen)
        while not population.finished:
            for job in [population.job(member) for member in range(population.size)]:
                population.record(self.make(job, details=False))
        return population.outcome()

    def evaluate(self, jobs, title):
        self.work(JobQueue(jobs, self.finished))
        return super().evaluate(jobs, title)


def run(out, truth=peak, stop_after=-1, **settings):
    """A study in `out`. With `stop_after`, it is left as a killed one would be after that many trials."""

    @contextmanager
    def made_up(study, config, shared, journal, terminal, placement):
        yield MadeUp(journal, truth, 1 if config.task.higher_is_better else -1, stop_after)

    defaults = {"agent": "sarsa", "model": "knn", "bootstraps": 3, "runs": 8, "steps": 1000, "quiet": True}
    settings = defaults | {"params": {"lr": [0.001, 0.01, 0.1, 1]}} | settings
    with patch("raycal.study.trials.launch.launch", made_up):
        try:
            raycal.Study(out=out, **settings).run()
        except Stopped:
            assert stop_after >= 0
    return out


def sensors(rows, columns, start="2024-01-01"):
    """A simulated stream whose last column has a name that is hard to print."""
    time = np.arange(rows)[:, None]
    values = np.sin(time / 30 + np.arange(columns)) + np.random.default_rng(0).normal(
        0, 0.02, (rows, columns)
    )
    frame = pd.DataFrame(20 + values, columns=[*(f"sensor {i}" for i in range(columns - 1)), ODD])
    return frame.assign(time=pd.date_range(start, periods=rows, freq="min"))
