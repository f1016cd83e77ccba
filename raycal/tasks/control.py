"""Control: the agent acts, and its score is the reward that it earns while it learns."""

import numpy as np

from raycal.logs.log import Log
from raycal.tasks.history import ABANDONED, ONGOING, RunHistory, mean_and_curve
from raycal.tasks.price import Price
from raycal.tasks.task import OUTAGE, TERMINATE, Task

FAILING_ERROR, MAX_EXCESS_ERROR = 0.9, 0.35  # a kind's held-out error, and its distance from the best kind's


class ControlTask(Task):
    baseline_parts = {"score": 1.0, "last": 0.2}  # noqa: RUF012
    horizon_name = "the time limit"
    default_steps = 10_000
    auto_models = ("state-space", "arx", "local-knn", "mlp", "knn")

    @property
    def default_agent(self) -> str:
        return "dqn" if self.form == "discrete" else "sac"

    @property
    def horizon(self) -> int:
        return self.time_limit or 0

    def baseline(self, log: Log) -> RunHistory:
        """The logged behaviour. An episode that a gap cut short has only part of its return."""
        whole = log.resets & (log.terminated | (log.lengths >= self.horizon))
        return RunHistory.of_log(log if log.continuing or not whole.any() else log.select(whole[log.episode]))

    def tiebreaks(self, history: RunHistory) -> list[float]:
        """Of two controllers that score alike, the one that swings the plant less."""
        return (-history.state_variance).round(6).tolist()

    def passing_error(self, best: float) -> float:
        return min(FAILING_ERROR, best + MAX_EXCESS_ERROR)

    def score_range(self, log: Log) -> list[float] | None:
        if log.rewards is None or log.reward_expression:  # an expression may pay what was never logged
            return None
        low, high = float(log.rewards.min()), float(log.rewards.max())
        return [min(low, 0) * self.horizon, max(high, 0) * self.horizon] if self.horizon else [low, high]


class ContinuingTask(ControlTask):
    """A process that never ends, such as a plant."""

    metrics = {"steps": "mean reward per step"}  # noqa: RUF012
    ood_response = OUTAGE

    @property
    def forfeit_reward(self) -> float:
        return self.lowest_reward

    def price_in(self, log: Log, own: np.ndarray, patience: int) -> Price:
        return Price.of_continuing(log, own, self.lowest_reward, patience)

    def score_run(self, history: RunHistory, run: int, metric: str, first: int) -> tuple[float, np.ndarray]:
        rewards = history.rewards[run].astype(float)
        return mean_and_curve(rewards, np.ones(len(rewards)), first)


class EpisodicTask(ControlTask):
    """Episodes that terminate, or are truncated at a time limit."""

    metrics = {"steps": "mean return over steps", "episodes": "mean return per episode"}  # noqa: RUF012
    ood_response = TERMINATE

    def price_in(self, log: Log, own: np.ndarray, patience: int) -> Price:
        return Price.of_episodes(log, own, goes_on=patience > 0)

    def tiebreaks(self, history: RunHistory) -> list[float]:
        """Runs score alike when the log never shows how an episode can end.

        Where every step costs, the unseen end is a goal, which a run that explores is likelier to find.
        """
        return history.state_variance.round(6).tolist() if self.hides_goal else super().tiebreaks(history)

    def score_run(self, history: RunHistory, run: int, metric: str, first: int) -> tuple[float, np.ndarray]:
        """The mean of the episodes' returns, each weighted by its steps or once.

        The unfinished last episode has no weight.
        """
        rewards, ends = history.rewards[run].astype(float), history.ends[run]
        last = np.flatnonzero(ends != ONGOING)
        if not (last >= first).any():  # a true environment may allow longer episodes than the log shows
            last = np.append(last, len(rewards) - 1)
        lengths = np.diff(last, prepend=-1)
        returns = np.diff(np.cumsum(rewards)[last], prepend=0)
        values, weights = np.zeros((2, len(rewards)))
        if metric == "episodes":
            weights[last] = 1
        else:
            left = np.where(ends[last] == ABANDONED, np.maximum(self.horizon - lengths, 0), 0)
            scored = np.clip(last + 1 - first, 0, lengths)
            full_returns = returns + left * max(0.0, self.lowest_reward)
            padded = _pessimistic_padding(
                returns, scored, full_returns, np.where(scored > 0, scored + left, 0)
            )
            returns = np.where(padded, full_returns, returns)
            weights[: last[-1] + 1] = 1
            weights[last] += left * padded
        values[: last[-1] + 1] = np.repeat(returns, lengths)
        return mean_and_curve(values, weights, first)


def _pessimistic_padding(
    returns: np.ndarray, weights: np.ndarray, full_returns: np.ndarray, full_weights: np.ndarray
) -> np.ndarray:
    """Which abandoned episodes lower the mean by running on to the time limit, rather than ending at once.

    Each counts the worse way, so that neither shedding a bad episode's weight nor padding a good one pays.
    """
    padded, lowest = np.zeros(len(returns), bool), np.inf
    while True:
        chosen = np.where(padded, full_returns, returns)
        mean = np.average(chosen, weights=np.where(padded, full_weights, weights))
        if not mean < lowest:
            return padded
        padded, lowest = full_weights * (full_returns - mean) < weights * (returns - mean), mean
