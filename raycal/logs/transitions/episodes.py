"""Finding where episodes begin and end, and whether they are terminated or truncated."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from raycal.logs.build import is_chained

_END_FLAGS = ("done", "terminated", "truncated")


@dataclass(frozen=True)
class LoggedSteps:
    """A row per logged step. A field is None where the log has no column for it."""

    states: np.ndarray
    next_states: np.ndarray | None
    actions: np.ndarray | None
    rewards: np.ndarray | None
    file: np.ndarray  # which file or sheet
    times: np.ndarray | None
    episode: np.ndarray | None
    stream: np.ndarray | None  # which of several parallel environments
    step: np.ndarray | None
    first: np.ndarray | None
    last: np.ndarray | None
    done: np.ndarray | None  # the end of an episode, for either reason
    terminated: np.ndarray | None
    truncated: np.ndarray | None

    def __len__(self) -> int:
        return len(self.states)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, **{name: value[rows] for name, value in vars(self).items() if value is not None})

    def flagged(self, *names: str) -> np.ndarray:
        flags = [flag for name in names if (flag := getattr(self, name)) is not None]
        return np.any([np.zeros(len(self), bool), *flags], axis=0)


def sort_steps(steps: LoggedSteps) -> LoggedSteps:
    """The steps by episode and in order, also if they were interleaved, reversed or shuffled."""
    if steps.times is not None and np.mean(np.diff(steps.times, prepend=np.inf) < 0) > 0.9:
        steps = steps.take(np.arange(len(steps))[::-1])
    if steps.stream is not None:
        steps = steps.take(np.argsort(steps.stream, kind="stable"))
    ids, count = steps.episode, steps.step if steps.step is not None else steps.times
    if ids is not None:
        interleaved = np.mean(np.diff(ids, prepend=ids[0]) != 0) > 0.25
        backwards = count is not None and np.mean(np.diff(count, prepend=count[0]) < 0) > 0.25
        if interleaved or backwards:
            steps = steps.take(np.lexsort((ids,) if count is None else (count, ids)))
    if steps.next_states is not None and len(steps) > 1:
        ends = steps.flagged(*_END_FLAGS, "last")
        broken = np.sum(~is_chained(steps.states, steps.next_states) & ~ends[:-1])
        if broken > len(steps) / 4:
            return steps.take(_chain_order(steps.states, steps.next_states, ends))
    return steps


def _chain_order(states: np.ndarray, next_states: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The order in which each transition is followed by one that begins at its next state."""
    waiting: dict[bytes, list[int]] = {}
    for row in reversed(range(len(states))):
        waiting.setdefault(states[row].tobytes(), []).append(row)
    successor = np.full(len(states), -1)
    for row in np.flatnonzero(~ends).tolist():
        if rows := waiting.get(next_states[row].tobytes()):
            successor[row] = rows.pop()
    heads = np.setdiff1d(np.arange(len(states)), successor)
    order: dict[int, None] = {}
    following = successor.tolist()
    # Starting from every row as well picks up chains that run in a circle.
    for link in [*heads.tolist(), *range(len(states))]:
        while link >= 0 and link not in order:
            order[link], link = None, following[link]
    return np.array(list(order))


@dataclass(frozen=True)
class Episodes:
    stops: np.ndarray  # the row after each episode's last
    lengths: np.ndarray  # in steps, without a row that only holds the final state
    has_final: np.ndarray  # whether the last row only holds the final state
    terminated: np.ndarray
    resets: np.ndarray  # whether the episode begins at a reset, and not at a gap
    time_limit: int | None
    note: str | None


def find_episodes(steps: LoggedSteps, period: float | None, stated_limit: int | None) -> Episodes:
    """Split sorted steps at flags, ids and gaps, and infer terminations and the time limit."""
    marked, early = _end_rows(steps)
    last = np.flatnonzero(marked | _gaps(steps, period) | (np.arange(len(steps)) == len(steps) - 1))
    begin = np.append(0, last[:-1] + 1)
    state_only = _lacks_action(steps)[last] & (steps.next_states is None)
    has_final = state_only | (early[last - 1] & (last > begin))
    final = np.maximum(last - has_final, begin)
    reached = lengths = last + 1 - begin - has_final

    resets = np.append(True, marked[last[:-1]])
    has_counter = steps.step is not None and np.sum(steps.step == np.nanmin(steps.step)) > 1
    if has_counter and steps.step is not None:
        counted = np.nan_to_num(steps.step - np.nanmin(steps.step)).clip(0, 1e15)
        counted //= max(1, np.median(np.diff(np.unique(counted))) if counted.any() else 1)
        reached, resets = np.maximum(lengths, counted[final] + 1).astype(int), counted[begin] == 0
    limit = stated_limit or int(reached.max())
    # One longest episode alone shows a limit only by a round length.
    at_limit = (reached == limit) & bool(stated_limit or np.sum(reached == limit) > 1 or limit % 50 == 0)
    if steps.first is not None:
        resets = steps.first[begin]
    elif not has_counter and steps.episode is None and steps.truncated is None:
        # Without a flag for it, a break in the chain is how a time limit, or any end, shows.
        resets[1:] |= at_limit[:-1] | (steps.next_states is not None and not marked[:-1].any())

    ended = {name: steps.flagged(name)[final] | steps.flagged(name)[last] for name in _END_FLAGS}
    note = None
    if steps.terminated is not None:
        terminated = ended["terminated"]
    elif steps.done is not None and (steps.truncated is not None or steps.last is not None):
        terminated = ended["done"] & ~ended["truncated"]
    elif steps.done is not None:
        terminated = ended["done"] & ~at_limit
        if np.any(ended["done"] & at_limit):
            note = f"An episode that is done after {limit:,} steps is taken to have hit a time limit."
    else:
        complete = np.append(marked[last[:-1]], has_final[-1] and len(last) > 1)
        terminated = complete & ~at_limit & ~ended["truncated"]
        if terminated.any():
            note = f"No column says why episodes end. Those under {limit:,} steps count as terminated."

    time_limit: int | None = limit
    if stated_limit is None and not terminated.any() and not marked[:-1].any():
        # One endless episode: whole, with gaps, or as scattered transitions.
        time_limit = limit if resets[1:].any() and lengths.mean() >= 3 else None
    elif stated_limit is None and np.mean(resets) < 0.5 and not has_counter:
        time_limit = max(limit, round(2 * len(steps) / max(1, marked.sum())))
        note = f"The transitions do not join up, so {time_limit:,} steps is a guess. Give --time-limit."
    elif stated_limit is None and terminated[reached == limit].all():
        note = f"No episode hits a time limit, so the longest, {limit:,} steps, stands in. Give --time-limit."
    return Episodes(last + 1, lengths, has_final, terminated, resets | ~resets.any(), time_limit, note)


def realign(steps: LoggedSteps, episodes: Episodes) -> LoggedSteps:
    """Move actions and rewards back one row, in a log that writes them beside the state that they led to."""
    if steps.next_states is not None:
        return steps
    begin = np.append(0, episodes.stops[:-1])[episodes.resets]
    moved = {
        name: np.roll(values, -1, axis=0)
        for name in ("actions", "rewards")
        if (values := getattr(steps, name)) is not None
        and np.isnan(values[begin]).all()
        and not np.isnan(values[episodes.stops - 1]).all()
    }
    return replace(steps, **moved) if moved else steps


def _end_rows(steps: LoggedSteps) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are marked as an episode's last, and those flagged just before its final state's row."""
    marked, flags = _marked_ends(steps), steps.flagged(*_END_FLAGS)
    if steps.next_states is not None:
        return marked | flags, np.zeros(len(steps), bool)
    closes = _lacks_action(steps)
    if any(column is not None for column in (steps.last, steps.episode, steps.first, steps.step)):
        closes |= np.append(marked[:-1], True)
    early = flags & ~marked & np.append(closes[1:], False)
    return marked | (flags & ~early) | np.append(False, early[:-1]), early


def _lacks_action(steps: LoggedSteps) -> np.ndarray:
    return np.zeros(len(steps), bool) if steps.actions is None else np.isnan(steps.actions).all(axis=1)


def _marked_ends(steps: LoggedSteps) -> np.ndarray:
    """The rows after which ids, step numbers or start flags show a new episode."""
    ends = steps.flagged("last")
    ends[:-1] |= steps.flagged("first")[1:]
    for ids in (steps.episode, steps.stream):
        if ids is not None:
            ends[:-1] |= np.diff(ids) != 0
    if steps.step is not None:
        ends[:-1] |= np.diff(steps.step) < 0
    if not ends.any() and steps.next_states is None and steps.done is None and steps.terminated is None:
        ends[:-1] |= np.diff(steps.file) != 0
    return ends


def _gaps(steps: LoggedSteps, period: float | None) -> np.ndarray:
    """The rows that are not followed by their successor, as steps are missing in between."""
    if steps.next_states is not None:
        return np.append(~is_chained(steps.states, steps.next_states), False)
    cuts = np.zeros(len(steps) - 1, bool)
    if steps.step is not None and len(cuts):
        jumps = np.diff(steps.step)
        cuts |= jumps > max(1, np.median(jumps))
    elif steps.episode is None or len(np.unique(steps.episode)) == 1:
        cuts |= np.diff(steps.file) != 0
    if steps.times is not None and period is not None:
        cuts |= np.abs(np.diff(steps.times) - period) > period / 2
    return np.append(cuts, False)
