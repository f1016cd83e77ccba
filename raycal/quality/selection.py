"""`auto`: fitting the kinds of model that a log calls for, and choosing among them on held-out rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from raycal.errors import unknown
from raycal.logs.log import Log
from raycal.models import kinds
from raycal.models.blocks import Layout, assign_blocks, inner_folds
from raycal.models.model import Model
from raycal.quality.actions import is_excited
from raycal.quality.holdout import held_out_error
from raycal.quality.step_response import main_output, step_responses
from raycal.records import ModelTest
from raycal.tasks.kinds import task_for

AUTO = "auto"
MAX_KINDS = 2  # that share the runs
# Each family's quicker kind is fitted first. The slower one is left out if the other family leads by far.
WITH_MEMORY, MARKOV = ("arx", "state-space"), ("local-knn", "mlp")
FAR, NOISE = 1.5, 0.02  # a ratio of held-out errors, and a difference in them that means nothing
# Models with memory are preferred up to this ratio to the others' error. A control loop is seldom Markov, and
# a robot's episodes mostly are.
LOOP_RATIO, PLANT_RATIO, EPISODIC_RATIO = 1.15, 0.85, 0.7
RESPONSE_STEPS, MIN_RESPONSE = 40, 0.3


def settings_for(names: Sequence[str], settings: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each kind with those of the settings that it has. One that no kind has is refused."""
    fields = {name: kinds.find_model(name).settings_class.model_fields for name in names}
    known = sorted(set().union(*fields.values()))
    for name in settings.keys() - set(known):
        raise unknown("model setting", name, known)
    return {kind: {name: settings[name] for name in settings if name in own} for kind, own in fields.items()}


class Selection:
    """Tests each model that it fits. `fit` gives the fitted model of a kind."""

    def __init__(self, fit: Callable[[str], Model], seed: int) -> None:
        self._fit, self._seed = fit, seed
        self.models: dict[str, Model] = {}
        self.errors: dict[str, float | None] = {}

    def add(self, kind: str) -> None:
        self.models[kind] = model = self._fit(kind)
        untested = model.plays_log or model.blocks.max() < 0
        self.errors[kind] = None if untested else held_out_error(model, self._seed)

    def add_as_needed(self, offered: Sequence[str]) -> None:
        quick = [family[0] for family in (WITH_MEMORY, MARKOV) if family[0] in offered]
        for kind in quick:
            self.add(kind)
        errors = {kind: self.errors[kind] or 0.0 for kind in quick}
        for first, second in (WITH_MEMORY, MARKOV):
            near = errors.get(first, 0) <= FAR * min(errors.values(), default=0) + NOISE
            # Of a control loop, `state-space` learns the curvature that `mlp` would.
            settled = second in MARKOV and self._prefers_memory() and self.models[WITH_MEMORY[0]].log.loops
            if second in offered and near and not settled:
                self.add(second)
        for kind in offered:
            if kind not in self.models and sum(not self._fault(each) for each in self.models) < MAX_KINDS:
                self.add(kind)

    def tests(self, auto: bool) -> list[ModelTest]:
        """With `auto`, in the order of preference, and only the first ones that pass are used."""
        order = self._by_preference() if auto else list(self.models)
        faults = {kind: self._fault(kind) for kind in order}
        best = min(order, key=lambda kind: (self._ignored_action(kind) is not None, self.errors[kind] or 0.0))
        chosen = [kind for kind in order if not faults[kind]][:MAX_KINDS] or [best]
        tests = []
        for kind in order:
            used, error = kind in chosen or not auto, self.errors[kind]
            if self.models[kind].plays_log:
                why = "plays the log itself"
            elif error is None:
                why = "is untested, since one copy holds nothing out"
            elif fault := faults[kind]:
                why = fault + (", but is the best there is" if auto and used else "")
            else:
                why = f"passed on held-out rows, with an error of {error:.2f}"
                why += "" if used else ", and is not needed"
            tests.append(ModelTest(kind=kind, used=used, passed=not faults[kind], error=error, why=why))
        return tests

    def _by_preference(self) -> list[str]:
        task, prefers_memory = next(iter(self.models.values())).task, self._prefers_memory()
        order = [kind for kind in task.auto_models if kind in self.models]
        return sorted(order, key=lambda kind: (kind in WITH_MEMORY) != prefers_memory)

    def _prefers_memory(self) -> bool:
        """Untested kinds have no errors, and the kind of log alone then decides."""
        if WITH_MEMORY[0] not in self.models:
            return False
        errors: dict[bool, float] = {True: np.inf, False: np.inf}
        for kind, error in self.errors.items():
            errors[kind in WITH_MEMORY] = min(errors[kind in WITH_MEMORY], 1.0 if error is None else error)
        log = self.models[WITH_MEMORY[0]].log
        ratio = EPISODIC_RATIO if not log.continuing else LOOP_RATIO if log.loops else PLANT_RATIO
        return errors[True] < ratio * errors[False]

    def _fault(self, kind: str) -> str | None:
        """Why this kind fails, if it does."""
        error = self.errors[kind]
        if error is None:
            return None
        limit = self.models[kind].task.passing_error(
            min(each for each in self.errors.values() if each is not None)
        )
        if error > limit:
            return f"failed on held-out rows, with an error of {error:.2f} where {limit:.2f} passes"
        action = self._ignored_action(kind)
        return action and f"hardly responds to a step in {action}, whose effect the log shows"

    def _ignored_action(self, kind: str) -> str | None:
        """Under a closed loop's logged actions, a model can pass and still ignore them. A step shows it."""
        if kind == WITH_MEMORY[0] or self._reference is None:
            return None
        model = self.models[kind]
        own = step_responses(model, RESPONSE_STEPS).mean(0)
        for name, wanted, found in zip(model.log.action_columns, self._reference, own, strict=False):
            output = main_output(model, wanted)
            wanted, found = wanted[:, output], found[:, output]
            matters = (
                np.abs(wanted).max() * model.log.taken_values[:, model.log.action_columns.index(name)].std()
            )
            if (
                matters > 0.1 * model.task.scaling.radius[output]
                and found @ wanted < MIN_RESPONSE * wanted @ wanted
            ):
                return name
        return None

    @cached_property
    def _reference(self) -> np.ndarray | None:
        """The linear model's step responses, where it fits a plant's log and that log can show them."""
        model, error = self.models.get(WITH_MEMORY[0]), self.errors.get(WITH_MEMORY[0])
        if model is None or error is None or not model.log.continuing or model.log.actions is None:
            return None
        fits = error <= model.task.passing_error(
            min(each for each in self.errors.values() if each is not None)
        )
        return (
            step_responses(model, RESPONSE_STEPS).mean(0)
            if fits and is_excited(model.log, model.task.scaling)
            else None
        )


def fit(
    log: Log,
    model: str = "knn",
    *,
    copies: int = 1,
    blocks: Layout | np.ndarray = "spread",
    seed: int = 0,
    **options: Any,
) -> Model:
    """Learn a calibration model. One copy uses the whole log; of several, each leaves one block out.

    `model="auto"` gives the kind that a study would prefer. The options are `progress`, `device`, and the
    kind's own settings.
    """
    if model != AUTO:
        return kinds.fit(log, model, copies=copies, blocks=blocks, seed=seed, **options)
    kinds.check_arguments(log, seed)
    how = {name: options.pop(name) for name in ("progress", "device") if name in options}
    offered = settings_for(task_for(log).auto_models, options)
    given = assign_blocks(log, copies, blocks)
    # A lone copy holds nothing out, so the kinds are first tried without a part of the log.
    tested = given if given.max() >= 0 else np.where(inner_folds(log) == 0, 0, -1)

    def fitted(kind: str, held: np.ndarray = tested) -> Model:
        return kinds.fit(log, kind, copies=copies, blocks=held, seed=seed, **how, **offered[kind])

    selection = Selection(fitted, seed)
    selection.add_as_needed(list(offered))
    kind = next(test.kind for test in selection.tests(auto=True) if test.used)
    return selection.models[kind] if tested is given else fitted(kind, given)
