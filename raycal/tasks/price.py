"""The price of leaving the data. It stays on the scale of the logged returns, and leaving never pays."""

from typing import NamedTuple, Self

import numpy as np
from numba.extending import register_jitable

from raycal.logs.log import Log

NEVER = np.iinfo(np.int64).max
LOST_STEPS = 20  # outside the data in a row, after which an episode that could have ended is given up
STRETCH = 100  # steps of a continuing log that stand for an episode
LOW, NEARLY_ALL = 0.05, 0.9


class Price(NamedTuple):
    """Each field is an array, so that a model can store one price for each of its copies."""

    ceiling: np.ndarray  # []: the most that a step far outside the data earns
    patience: np.ndarray  # []: so many such steps in a row, and the run is given up; 0 if it cannot go on
    step_cost: np.ndarray  # []: the reward for each step that is lost by giving up
    worst: np.ndarray  # [2, n]: numbers of steps, and a low logged sum of rewards over so many

    @classmethod
    def per_step(cls, reward: float) -> Self:
        """A run ends where it leaves the data, and gets this reward for each step lost (Coblin 4.5.1)."""
        return cls(np.array(float(reward)), np.array(0), np.array(float(reward)), np.zeros((2, 1)))

    @classmethod
    def of_episodes(cls, log: Log, own: np.ndarray, goes_on: bool) -> Self:
        """From the transitions where `own` is true. A terminal reward is never charged for each step."""
        rewards, episode = np.asarray(log.rewards, float)[own], log.episode[own]
        going = ~log.terminal[own] | log.terminal[own].all()
        steps = rewards[going]
        # Where every step costs, an early end would be a gain. Where steps pay, it is a loss as it stands.
        costs, pays = (np.mean(sign) >= NEARLY_ALL for sign in (steps <= 0, steps > 0))
        step_cost = min(0.0, np.median(steps) if goes_on else steps.min()) if costs else 0.0
        patience = 0 if not goes_on else LOST_STEPS if pays or log.terminated.any() else NEVER
        ceiling = min(0.0, _low_mean(steps, episode[going]))
        return cls(
            np.array(ceiling),
            np.array(patience),
            np.array(float(step_cost)),
            _low_sums(rewards, episode, log.time_limit or 1, rewards[log.terminal[own]].min(initial=0)),
        )

    @classmethod
    def of_continuing(cls, log: Log, own: np.ndarray, lowest: float, patience: int) -> Self:
        rewards = np.asarray(log.rewards, float)[own]
        ceiling = _low_mean(rewards, np.arange(len(rewards)) // STRETCH)
        return cls.per_step(lowest)._replace(ceiling=np.array(ceiling), patience=np.array(patience))

    def forfeit(self, steps_left: int) -> float:
        return forfeit(float(self.step_cost), self.worst, steps_left)


@register_jitable  # so that the simulator's kernel and Python code share it
def forfeit(step_cost: float, worst: np.ndarray, steps_left: int) -> float:
    """What an episode that is given up gets for its remaining steps."""
    steps_left = max(0, steps_left)
    return min(
        step_cost * steps_left, worst[1, min(np.searchsorted(worst[0], steps_left), worst.shape[1] - 1)]
    )


def _low_mean(rewards: np.ndarray, groups: np.ndarray) -> float:
    """The mean reward of one of the worst episodes or stretches."""
    _, group = np.unique(groups, return_inverse=True)
    return float(np.quantile(np.bincount(group, rewards) / np.bincount(group), LOW))


def _low_sums(rewards: np.ndarray, episode: np.ndarray, time_limit: int, failure: float) -> np.ndarray:
    """None is above the worst terminal reward, the `failure`, or leaving would be a way to avoid that."""
    lengths = np.unique(np.geomspace(1, time_limit, 24).round().astype(int))
    sums, starts = np.append(0, rewards.cumsum()), np.arange(len(rewards))
    ends = np.searchsorted(episode, episode, "right")
    lowest = [
        min(failure, np.quantile(sums[np.minimum(starts + length, ends)] - sums[:-1], LOW))
        for length in lengths
    ]
    return np.array([[0, *lengths], np.minimum.accumulate([0, *lowest])])
