"""Hyperparameter importance, by Optuna's PED-ANOVA evaluator."""

from collections.abc import Sequence
from math import inf, prod

import optuna
from optuna.importance import PedAnovaImportanceEvaluator, get_param_importances

from tuners.optuna_source import quiet_optuna, to_distributions, to_trial
from tuners.space import Params, Space, canonical_json

# Any one quantile is blind on some small grid: the best of 2 x 2 candidates owes as much to either value.
_QUANTILES = (0.25, 0.5, 0.75)
_MIN_CANDIDATES_PER_PARAM = 3  # unless they form a full grid


def importances(
    candidates: Sequence[Params], scores: Sequence[float | None], space: Space
) -> dict[str, float]:
    """The importance of each hyperparameter that varies, largest first, as shares that add up to 1.

    A hyperparameter is important if its values among the best candidates differ from those among all.
    Only the order of the scores counts: higher is better, and None, for divergence, is worst. The result is
    empty if there are too few candidates to tell, or if their scores single out no hyperparameter.
    """
    levels = {name: len({canonical_json(params[name]) for params in candidates}) for name in space}
    varied = {name: space[name] for name in space if levels[name] > 1}
    full_grid = len(candidates) == prod(levels.values())
    if not varied or not (full_grid or len(candidates) >= _MIN_CANDIDATES_PER_PARAM * len(varied)):
        return {}
    values = [-inf if score is None else score for score in scores]
    # Optuna skips infinite values, so it is told each score's place among the distinct ones.
    places = {value: place for place, value in enumerate(sorted(set(values)))}
    if len(places) == 1:
        return {}
    # A quantile that reached the candidates tied for last, such as the diverged, would hold all of them.
    max_quantile = (len(values) - values.count(min(values)) - 0.5) / len(values)

    distributions = to_distributions(varied)
    totals = dict.fromkeys(varied, 0.0)
    with quiet_optuna():
        study = optuna.create_study(direction="maximize")
        for params, value in zip(candidates, values, strict=True):
            study.add_trial(to_trial(params, distributions, places[value]))
        for quantile in _QUANTILES:
            evaluator = PedAnovaImportanceEvaluator(target_quantile=min(quantile, max_quantile))
            for name, value in get_param_importances(study, evaluator=evaluator, normalize=False).items():
                totals[name] += float(value)
    total = sum(totals.values())
    if total < 1e-12:  # rounding error alone
        return {}
    return {name: totals[name] / total for name in sorted(totals, key=lambda name: -totals[name])}
