"""Small objectives with known answers, and a way to run a race without Ray."""

import json
from random import Random


def noise(job, cell):
    return Random(f"{cell.seed} {job.params}").gauss(0, 1)


def hill(job, spread=1.0):
    """Highest at x = 3."""
    return job.runs(-((job.params["x"] - 3) ** 2) + spread * noise(job, cell) for cell in job.cells)


def drive(race, objective, workers=1, seed=0, limit=None):
    """Finish up to `limit` jobs, `workers` at a time, in a random order. Returns the journal."""
    rng, running, journal, trials = Random(seed), [], [], 0
    while not race.finished and trials != limit:
        while len(running) < workers and (job := race.next_job() or race.speculative_job()):
            running.append(job)
        runs = objective(running.pop(rng.randrange(len(running))))
        journal += runs
        race.record(runs)
        trials += 1
    return journal


class Climber:
    """A PBT member whose score is the sum of the rates it has really used. It diverges above 0.9."""

    def __init__(self, job):
        self.cells, self.rate, self.height = job.cells, job.params["rate"], 0.0

    def advance(self):
        self.height += self.rate
        return [None if self.rate > 0.9 else self.height] * len(self.cells)

    def save(self, folder):
        (folder / "optimiser").mkdir()
        (folder / "optimiser" / "state.json").write_text(json.dumps([self.rate, self.height]))

    def load(self, folder):
        self.rate, self.height = json.loads((folder / "optimiser" / "state.json").read_text())

    def retune(self, params):
        self.rate = params["rate"]
