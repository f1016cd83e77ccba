"""What auto fits and chooses. No Ray is needed."""

import numpy as np
import pytest

import raycal
from raycal.report.terminal import Terminal
from raycal.study.prepare.fitting import Fitter
from raycal.study.prepare.model_selection import choose
from raycal.study.prepare.setup import set_up
from raycal.study.storage.folder import FORMAT, MANIFEST, write_json
from tests.models.logs import assemble, cart_log

LOG = cart_log("discrete")


def unfitted(log=LOG, **settings):
    return set_up(raycal.Study(log=log, **settings)).models


def chosen(log, out, resuming=False):
    return Fitter(raycal.Study(log=log), out, Terminal(True), resuming).fit_and_choose(unfitted(log))


def used(records):
    return [record.kind for record in records if record.used]


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([0.2, 0.1, 0.05], ["local-knn", "mlp"]),
        ([0.2, 0.7, 0.3], ["local-knn", "knn"]),
        ([0.1, 0.7, 0.8], ["local-knn"]),
        ([1.3, 1.1, 1.2], ["mlp"]),
        ([None, None, None], ["local-knn", "mlp"]),
    ],
)
def test_two_kinds_that_pass_share_the_runs(errors, expected):
    assert used(choose(unfitted(), errors, auto=True)) == expected


def test_named_kinds_run_even_if_they_fail():
    records = choose(unfitted(model=["knn", "static"]), [0.1, 1.0], auto=False)
    assert used(records) == ["knn", "static"] and "failed" in records[1].why


def test_the_budget_leaves_kinds_out_and_says_so():
    models = unfitted(fit_budget="1ms")
    records = choose(models, [0.1], auto=True)
    assert len(models) == 1 and len(records) == 3
    assert all("--fit-budget" in record.why for record in records[1:])


def test_a_setting_goes_to_the_kinds_that_have_it():
    local, mlp, knn = unfitted(model_settings={"k": 7, "hidden": 8})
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
    assert [model.kind for model in models] == ["local-knn", "mlp"] and found == again

    found = found.to_data()
    found["kinds"][1]["used"], found["kinds"][2]["used"] = False, True
    write_json(tmp_path / "a/out" / MANIFEST, {"format": FORMAT, "about": {"evidence": found}})
    models, kept = chosen(LOG, tmp_path / "a/out", resuming=True)
    assert [model.kind for model in models] == ["local-knn", "knn"] and kept.to_data() == found
