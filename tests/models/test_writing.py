"""What the author of a new kind of model gets, also for a mistake."""

import numpy as np
import pytest

import raycal
from raycal.models.delta import Delta, DeltaModel, Predictor
from raycal.models.kinds import MODELS
from raycal.models.regression import RegressionModel
from tests.models.logs import cart_log


def fit_as_own(monkeypatch, base, **methods):
    monkeypatch.setitem(globals(), "Own", type("Own", (base,), {"kind": "own"} | methods))
    monkeypatch.setitem(MODELS, "own", f"{__name__}:Own")
    return raycal.fit(cart_log("discrete"), "own", reach=None)


def still(self, learned, states, actions, random):
    return 0 * states, np.zeros(len(states))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"kind": "knn"}, "must set kind = 'own'"),
        ({"fit_copy": lambda *_: None}, "dict of numeric arrays"),
        ({"fit_copy": lambda *_: {"forest": object()}}, "dict of numeric arrays"),
        ({"predict": lambda self, own, x, *_: (x[:, :1], x[:, 0])}, r"\(13, 2\).*gave \[\(13, 1\)"),
        ({"predict": lambda self, own, x, *_: (x, x[:, :1])}, "shapes"),
        ({"predict": lambda self, own, x, *_: x}, "shapes"),
        ({"predict": lambda self, own, x, *_: (x * np.nan, x[:, 0])}, "NaN"),
    ],
)
def test_a_mistake_is_refused_when_the_model_is_fitted(monkeypatch, mistake, message):
    with pytest.raises(raycal.InputError, match=message):
        fit_as_own(monkeypatch, RegressionModel, **{"fit_copy": lambda *_: {}, "predict": still} | mistake)


def test_a_predictor_may_return_arrays_of_any_type_and_layout(monkeypatch):
    class Drift(Predictor):
        layouts = iter([np.ascontiguousarray, np.asfortranarray, np.float32])

        def __call__(self, query, random):
            values = next(self.layouts)(np.broadcast_to([0.01, 0.02, -1], (2, 3)))
            return Delta(values, False, False)

    methods = {"fit": lambda self, seed, *_: self.fit_parts(seed), "predictor": lambda *own: Drift(*own)}
    batch = fit_as_own(monkeypatch, DeltaModel, **methods).batch([0, 0], [0, 1])
    for _ in range(3):
        before = batch.states.copy()
        change = batch.step(np.zeros(2, int)).next_states - before
        np.testing.assert_allclose(change, [[0.01, 0.02]] * 2, atol=1e-6)
