import json
import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raycal
from raycal import InputError
from raycal.cli.main import main
from raycal.logs.write import write_log
from raycal.models import laplacian
from raycal.quality.rollouts import first_episode, long_segments, short_segments
from raycal.report.comparison import write_page
from raycal.testbeds.recording import Transitions


@pytest.fixture(autouse=True)
def quick_laplacian(monkeypatch):
    """Learning the representation takes seconds, and has tests of its own."""
    monkeypatch.setattr(laplacian, "learn_representation", lambda log, seed: lambda states: 2 * states)


def ramp(name="level", rows=1001):
    """A sensor that rises by 1 in every step."""
    log = raycal.read_log(pd.DataFrame({"x": np.sin(np.arange(rows))}), predict="x")
    return replace(log, states=np.arange(rows, dtype=np.float32)[:, None], columns=(name,), target=name)


def test_the_measures_of_a_ramp_by_hand():
    result = raycal.compare(ramp(), models=["static", "replay", "knn"], steps=200, horizon=5, grids=[1])
    errors = result.errors.set_index(["model", "step"])
    assert errors.loc["static", "rmse"].tolist() == pytest.approx(np.arange(1, 6) / 1000, rel=1e-3)
    assert errors.loc["static", "laplacian_rmse"].tolist() == pytest.approx([2, 4, 6, 8, 10])

    # Rows 400 to 600 are held out. `static` stays at 400, in a bin with 49 of the 200 held-out states.
    static = result.summary.loc["static"]
    assert static["histogram"] == pytest.approx(1 - 49 / 200)
    # The best path climbs at slope 1/2 for two thirds of the way, and at slope 2 for the rest.
    assert static["dtw"] == pytest.approx((2 / 3 * 100 / 3 + 1 / 3 * 400 / 3) / 1000, rel=0.02)
    assert (static["invalid"], static["kl"]) == (0, 0)
    values = result.rollouts.groupby("model")["value"]
    assert values.get_group("truth").tolist() == list(range(401, 601))
    for model in ("knn", "replay"):
        assert not values.get_group(model).between(401, 600).any()


def test_paths_stay_inside_held_out_episodes():
    log = raycal.collect("CartPole-v1", 2000, "random")
    held = np.flatnonzero(log.episode % 3 == 0)
    for paths in (short_segments(log, held, 100, 0), long_segments(log, held, 30_000)):
        assert np.isin(paths.transitions, held).all()
        assert (log.episode[paths.transitions] == log.episode[paths.transitions[0]]).all()
        assert (np.diff(paths.transitions, axis=0)[paths.counted[1:]] == 1).all()
    assert paths.transitions.T[paths.counted.T].tolist() == held.tolist()


def test_a_model_that_ends_early_keeps_its_last_state():
    states, never = np.arange(8.0).reshape(4, 2, 1), np.zeros((4, 2), bool)
    ended = np.array([[0, 0], [1, 0], [0, 0], [1, 0]], bool)
    kept, going = first_episode(Transitions(states, never, states, never, ended, never, never))
    assert kept[..., 0].T.tolist() == [[0, 2, 2, 2], [1, 3, 5, 7]]
    assert going.sum(0).tolist() == [2, 4]


@pytest.mark.parametrize("online", [None, "raycal/FixedHorizonAcrobot-v0"])
def test_histograms_put_static_last_on_acrobot(online):
    log = raycal.collect("raycal/FixedHorizonAcrobot-v0", 10_000)
    summary = raycal.compare(log, models=["static", "knn", "local-knn"], online=online, steps=1500).summary
    assert summary.index[-1] == "static"
    assert summary.loc["static", "histogram"] > 1.5 * summary["histogram"].iloc[-2]


def test_the_gridworld_brings_its_own_rule_and_sizes_add_fits():
    log = raycal.collect("raycal/FourRooms-v0", 2000, "random")
    result = raycal.compare(
        log, models=["knn"], online="raycal/FourRooms-v0", policy="random", steps=400, sizes=[200]
    )
    shares = result.invalid.pivot_table("share", "model", "kind")
    assert shares.loc["truth", "any"] == shares.loc["knn", "into obstacle"] == 0
    assert shares.loc["knn", "invalid magnitude"] > 0
    assert result.fits["transitions"].tolist() == [200, 1600]
    assert result.fits["rmse"].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["kmn"]}, "Did you mean 'knn'"),
        ({"show": ["levle"]}, "Did you mean 'level'"),
        ({"grids": ["2,2"]}, "one for each of: level"),
        ({"sizes": [900]}, "below 800"),
        ({"online": "CartPole-v1"}, "observation columns"),
        ({"invalid": lambda s, a, n: 1}, "n booleans"),
        ({"settings": {"knn": {"k": 0}}}, "'k' cannot be 0"),
        ({"step": 5}, "Did you mean 'steps'"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message):
    with pytest.raises(InputError, match=message):
        raycal.compare(ramp(), **{"models": ["knn"]} | options, progress=lambda *_: pytest.fail("began"))


def test_a_sensors_name_stays_text(tmp_path):
    name = r"=<script>alert(1)</script> $\oops{$ 温度"
    result = raycal.compare(ramp(name), models=["static"], steps=50)
    result.save(tmp_path)
    write_page(result, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page
    assert r"&lt;/script&gt; $\oops{$ 温度</text>" in page
    assert set(pd.read_csv(tmp_path / "histograms.csv")["column"]) == {f"'{name}"}


def test_the_command_writes_a_self_contained_page_and_its_figures(tmp_path, capsys):
    write_log(raycal.collect("CartPole-v1", 1000, "random"), tmp_path / "log.csv")
    (tmp_path / "rule.py").write_text("def always(states, actions, next_states): return actions[:, 0] >= 0")
    command = ["compare", "--log", f"{tmp_path}/log.csv", "--model", "knn", "--model", "static"]
    main([*command, "--invalid", f"{tmp_path}/rule.py:always", "--out", f"{tmp_path}/out"])
    assert "report.html" in capsys.readouterr().out
    models = json.loads((tmp_path / "out/comparison.json").read_text())["models"]
    assert {row["model"]: row["invalid"] for row in models} == {"knn": 1, "static": 1}
    page = (tmp_path / "out/report.html").read_text()
    assert page.count("<svg") >= 10
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)', page))

    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(SystemExit, match="2"):
        main([*command, "--out", str(tmp_path)])
    assert (tmp_path / "summary.csv").read_text() == "mine"


def test_the_example_script_draws_its_table(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[2] / "examples/model_figures.py"))
    for name, experiment in script["EXPERIMENTS"].items():
        script["EXPERIMENTS"][name] = experiment._replace(
            collect={"policy": "random"},
            compare=experiment.compare | {"models": ["knn", "static"], "policy": "random", "agent": None},
            quick=script["Scale"](logs=1, transitions=1000, runs=2, steps=200),
        )
    script["main"](["--out", str(tmp_path)], standalone_mode=False)
    assert len(list(tmp_path.glob("*.png"))) == 3
    assert pd.read_csv(tmp_path / "coblin-5.3.csv")["model"].iloc[-1] == "static"
