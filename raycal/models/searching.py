"""What models share that search the log while they step: features, a tree of transitions, and its reach."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from pydantic import Field
from scipy.linalg import block_diag

from raycal.batch import Step
from raycal.kernels import kernel
from raycal.logs.scaling import Scaling
from raycal.models.compiled import Bound, frozen
from raycal.models.model import Model, ModelSettings
from raycal.models.neighbours.groups import TIE_FLOOR
from raycal.models.neighbours.tree import Tree, draw_near
from raycal.models.onward import Trail, move_on
from raycal.models.simulator import Dynamics, Slots

ACTION_WEIGHTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
SAMPLE = 2000
MOST_TRIAL_POINTS = 20_000
REACH = (
    "A step leaves the data when its nearest neighbour is this many times further away than 99% of "
    "held-out transitions have theirs. None lets every step stand."
)


class SearchSettings(ModelSettings):
    reach: float | None = Field(5.0, gt=0, description=REACH)
    action_weight: float | None = Field(
        None,
        gt=0,
        description="A continuous action's weight in the distance; chosen on held-out rows if None.",
    )


class DrawSettings(SearchSettings):
    k: int = Field(3, ge=1, le=100, description="How many neighbours a step draws from.")
    temperature: float | None = Field(
        None, gt=0, description="Draw by a softmax at this temperature (Eq. 4.5), and not by Eq. 4.3."
    )
    recent: int = Field(
        4000,
        ge=0,
        le=100_000,
        description="Without actions, a draw repeated within this many steps follows the log.",
    )


class Searching(Model):
    @property
    def choice_count(self) -> int:
        return 1 if self.log.action_values is None else len(self.log.action_values)

    @property
    def learns_rewards(self) -> bool:
        return self.log.actions is not None and self.log.reward_expression is None

    def choices(self, transitions: np.ndarray) -> np.ndarray:
        """Their discrete actions, or zeros."""
        actions = self.log.actions
        return (
            np.zeros(len(transitions), np.int64)
            if actions is None or actions.ndim > 1
            else actions[transitions]
        )

    def fit_scaling(self) -> None:
        scalings = [self.task.scaling]
        if self.log.actions is not None and self.log.actions.ndim > 1:
            scalings.append(Scaling.fit(self.log.actions))
        self.arrays["feature_scaling"] = np.hstack([[scaling.centre, scaling.radius] for scaling in scalings])

    def features(self, transitions: np.ndarray) -> np.ndarray:
        """float32 [n, features]: the scaled state, then the scaled action if it is continuous."""
        log = self.log
        values = log.states[log.rows[transitions]]
        if log.actions is not None and log.actions.ndim > 1:
            values = np.hstack([values, log.actions[transitions]])
        return Scaling(*self.arrays["feature_scaling"]).apply(values)

    def arrivals(self, transitions: np.ndarray) -> np.ndarray:
        """Their scaled next states."""
        return self.task.scaling.apply(self.log.states[self.log.rows[transitions] + 1])

    def weigh(self, state_basis: np.ndarray, transitions: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The basis for keys that end in an action (Algorithm 2), from the one for their first columns.

        The action gets the weight under which neighbours from other folds best predict the step.
        """
        width = keys.shape[1] - len(state_basis)
        if not width:
            return state_basis
        following, folds, none = self.arrivals(transitions), self.folds[transitions], np.zeros(len(keys), int)
        if self.learns_rewards:  # a prize at the end would drown what an action costs
            rewards = np.where(self.log.terminal, np.nan, np.asarray(self.log.rewards))[transitions]
            if np.isfinite(rewards).any() and (spread := np.nanstd(rewards)):
                following = np.column_stack(
                    [following, np.nan_to_num(rewards - np.nanmean(rewards)) / spread / 2]
                )

        def error(weight: float) -> float:
            tree = Tree.build(keys, none, 1, folds, block_diag(state_basis, weight * np.eye(width)))
            drawn, _ = tree.draw(keys[:SAMPLE], none[:SAMPLE], folds[:SAMPLE], k=3)
            return float(np.square(following[drawn] - following[:SAMPLE]).mean())

        self.notes["action_weight"] = weight = self.settings.action_weight or min(ACTION_WEIGHTS, key=error)
        return block_diag(state_basis, weight * np.eye(width))

    def index(self, transitions: np.ndarray, state_basis: np.ndarray) -> Tree:
        """Keep the tree of these transitions, given in random order, and note how far apart they lie."""
        keys, choices, folds = self.features(transitions), self.choices(transitions), self.folds[transitions]
        basis = self.weigh(state_basis, transitions[:MOST_TRIAL_POINTS], keys[:MOST_TRIAL_POINTS])
        tree = Tree.build(keys, choices, self.choice_count, folds, basis, transitions)
        self.keep("tree", tree)
        self.notes["usual_gap"] = usual_gap(tree.draw(keys[:SAMPLE], choices[:SAMPLE], folds[:SAMPLE])[1])
        return tree

    @property
    def thresholds(self) -> np.ndarray:
        """For each copy, the squared distance beyond which a step has left the data."""
        gaps, reach = np.broadcast_to(self.notes["usual_gap"], self.copies), self.settings.reach
        return np.full(self.copies, np.inf) if reach is None else (reach * gaps) ** 2 + TIE_FLOOR

    @property
    def dead_ends(self) -> np.ndarray:
        """bool [copies, transitions]: a run that went on from here would circle among the rows before."""
        if self.log.continuing and not self.log.disturbances:
            return self.ends
        return frozen(np.zeros(self.ends.shape, bool))


def usual_gap(squared_distances: np.ndarray) -> float:
    """The distance within which 99% of held-out transitions have a neighbour."""
    found = squared_distances[np.isfinite(squared_distances)]
    return float(np.sqrt(np.quantile(found, 0.99))) if len(found) else 0.0


class Search(Dynamics):
    """A step as a row of stages. The first fills `features`; a model appends the others."""

    def __init__(self, model: Searching, slots: Slots, out: Step) -> None:
        super().__init__(slots, out)
        runs, self.scaling = len(slots.copies), frozen(model.arrays["feature_scaling"])
        self.model, self.features = model, np.zeros((runs, self.scaling.shape[1]), np.float32)
        self.drawn, self.nearest = np.zeros(runs, np.int64), np.zeros(runs)
        self.stages: list[Callable[[], object]] = [
            Bound(_scale, slots.states, slots.controls, self.scaling, self.features)
        ]

    def draw_from(self, keys: np.ndarray, actions: np.ndarray, held: np.ndarray) -> None:
        """Append the stage that fills `drawn` with a nearby transition, and `nearest`."""
        settings, tree = self.model.settings, self.model.kept("tree", Tree)
        draws, slots = isinstance(settings, DrawSettings), self.slots
        rule = (settings.k, settings.temperature or 0.0) if draws else (1, 0.0)
        self.stages.append(
            Bound(draw_near, tree, keys, actions, held, *rule, slots.random, self.drawn, self.nearest)
        )
        self.trail = Trail.of(self.model, len(keys), settings.recent if draws else 0)
        if self.trail.taken.size:
            self.stages.append(Bound(move_on, self.trail, slots.copies, self.drawn))

    def place(self, runs: np.ndarray, transitions: np.ndarray) -> None:
        self.trail.forget(runs)

    def step(self) -> None:
        for stage in self.stages:
            stage()


@kernel
def _scale(states: np.ndarray, controls: np.ndarray, scaling: np.ndarray, features: np.ndarray) -> None:
    columns = states.shape[1]
    for run in range(len(states)):
        for i in range(features.shape[1]):
            value = states[run, i] if i < columns else controls[run, i - columns]
            features[run, i] = (value - scaling[0, i]) / scaling[1, i]
