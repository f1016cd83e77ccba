"""What auto fits and chooses. No Ray is needed."""

import numpy as np
import pytest

import raycal
from raycal.quality.selection import Selection
from raycal.report.terminal import Terminal
from raycal.study.prepare.fitting import Fitter
from raycal.study.prepare.setup import set_up
from raycal.study.storage.folder import FORMAT, MANIFEST, write_json
from tests.models.logs import assemble, cart_log, loop_log

LOG = cart_log("discrete")
PLANT = loop_log(rows=500)


def unfitted(log=LOG, **settings):
    return set_up(raycal.Study(log=log, **settings)).models


def chosen(log, out, resuming=False):
    return Fitter(raycal.Study(log=log), out, Terminal(True), resuming).fit_and_choose(unfitted(log))


def used(records):
    return [record.kind for record in records if record.used]


def selected(errors, monkeypatch, log=LOG, **settings):
    """With these held-out errors, and nothing fitted."""
    models = {model.kind: model for model in unfitted(log, **settings)}
    monkeypatch.setattr("raycal.quality.selection.held_out_error", lambda model, seed: errors[model.kind])
    monkeypatch.setattr(Selection, "_reference", None)
    selection = Selection(models.__getitem__, 0)
    selection.add_as_needed(list(models))
    return selection


@pytest.mark.parametrize(
    ("log", "errors", "expected"),
    [
        (LOG, {"arx": 0.5, "local-knn": 0.2, "mlp": 0.1}, ["local-knn", "mlp"]),
        (
            LOG,
            {"arx": 0.8, "local-knn": 0.2, "mlp": 0.7, "state-space": 0.8, "knn": 0.3},
            ["local-knn", "knn"],
        ),
        (LOG, {"arx": 1.4, "local-knn": 1.3, "mlp": 1.1, "state-space": 1.4, "knn": 1.2}, ["mlp"]),
        (LOG, {"arx": 0.1, "local-knn": 0.4, "state-space": 0.1}, ["state-space", "arx"]),
        (LOG, {"arx": 0.2, "local-knn": 0.2, "mlp": 0.2, "state-space": 0.2}, ["local-knn", "mlp"]),
        (PLANT, {"arx": 0.2, "local-knn": 0.2, "state-space": 0.2}, ["state-space", "arx"]),
        (PLANT, {"arx": 0.3, "local-knn": 0.24, "mlp": 0.1, "state-space": 0.3}, ["local-knn", "mlp"]),
    ],
)
def test_two_kinds_that_pass_share_the_runs_and_no_needless_one_is_fitted(log, errors, expected, monkeypatch):
    selection = selected(errors, monkeypatch, log)
    assert used(selection.tests(auto=True)) == expected and selection.errors == errors


def test_named_kinds_run_even_if_they_fail(monkeypatch):
    records = selected({"knn": 0.1, "static": 1.0}, monkeypatch, model=["knn", "static"]).tests(auto=False)
    assert used(records) == ["knn", "static"] and "failed" in records[1].why


def test_the_budget_leaves_kinds_out_and_says_so(tmp_path):
    fitter = Fitter(raycal.Study(log=LOG), tmp_path / "out", Terminal(True), False)
    models, evidence = fitter.fit_and_choose(unfitted(fit_budget="1ms"))
    assert len(models) == 1 and len(evidence.kinds) == 5
    assert all("--fit-budget" in record.why for record in evidence.kinds[1:])


def test_a_setting_goes_to_the_kinds_that_have_it():
    *_, local, mlp, knn = unfitted(model_settings={"k": 7, "hidden": 8})
    assert (local.settings.k, mlp.settings.hidden, knn.settings.k) == (7, 8, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": ["auto", "knn"]}, "Give it alone"),
        ({"model": "atuo"}, "Did you mean 'auto'"),
        ({"model_settings": {"hiden": 8}}, "Did you mean 'hidden'"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(raycal.InputError, match=message):
        unfitted(**settings)


def test_knn_is_dropped_where_it_would_circle_among_nearly_repeated_rows(tmp_path):
    level = 100 * np.sin(np.arange(6000) / 1000) + np.random.default_rng(0).normal(0, 0.3, 6000)
    log = assemble([level.round()], rewards=level.round()[1:], continuing=True, target="x0")
    models, found = chosen(log, tmp_path)
    assert [model.kind for model in models] == ["replay"] and "failed" in found.kinds[1].why


def test_the_choice_is_repeatable_and_a_resumed_study_keeps_it(tmp_path):
    (models, found), (_, again) = (chosen(LOG, tmp_path / name / "out") for name in "ab")
    assert len(models) == 2 and found == again

    found = found.to_data()
    found["kinds"][1]["used"], found["kinds"][2]["used"] = False, True
    write_json(tmp_path / "a/out" / MANIFEST, {"format": FORMAT, "about": {"evidence": found}})
    models, kept = chosen(LOG, tmp_path / "a/out", resuming=True)
    assert [model.kind for model in models] == [found["kinds"][i]["kind"] for i in (0, 2)]
    assert kept.to_data() == found
