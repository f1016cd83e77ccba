"""Whether a log holds the outcome that its rewards are about."""

import numpy as np

from raycal.logs.log import Log

PLATEAU = 0.5  # a reward that this share of transitions gets is the price or the wage of a step
EXPLAINED = 0.01


def count_outcomes(log: Log) -> int | None:
    """How often the event happens that a sparse reward turns on; None where every step's reward guides."""
    assert log.actions is not None and log.rewards is not None
    rewards, ends = log.rewards, int(log.terminated.sum())
    if not log.continuing and _is_action_cost_only(log):
        return ends
    usual = np.median(rewards)
    if np.mean(rewards == usual) < PLATEAU:
        return None
    # Where each step of an episode costs, there is a goal to reach, and a worse step is not that goal.
    events = rewards > usual if usual < 0 and not log.continuing else rewards != usual
    return ends + int((np.diff((events & ~log.terminal).astype(np.int8), prepend=0) > 0).sum())


def _is_action_cost_only(log: Log) -> bool:
    """Whether the reward before an episode's end is just the price of the action, whatever the state."""
    assert log.actions is not None and log.rewards is not None
    going = np.flatnonzero(~log.terminal)[:: log.transitions // 50_000 + 1]
    actions, rewards = log.actions[going].astype(float), log.rewards[going].astype(float)
    if len(going) < 2 or rewards.max() > 0:
        return False
    if actions.ndim == 1:
        misses = np.diff(rewards[np.argsort(actions, kind="stable")])[np.diff(np.sort(actions)) == 0]
    else:
        terms = np.column_stack([np.ones(len(going)), actions, np.abs(actions), np.square(actions)])
        misses = terms @ np.linalg.lstsq(terms, rewards, rcond=None)[0] - rewards
    return bool(np.square(misses).sum() <= EXPLAINED**2 * len(going) * rewards.var())
