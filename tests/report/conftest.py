import pytest

import raycal
from tests.report.studies import ODD, peak, run, sensors

OWN_AGENT = "def train(env, params, seed, steps): ..."


@pytest.fixture(scope="session")
def log():
    return raycal.collect("raycal/NoisyCartPole-v0", 1500)


@pytest.fixture(scope="session")
def control(tmp_path_factory, log):
    params = {"lr": [0.0001, 0.001, 0.01, 0.1, 1], "epsilon": [0.01, 0.1, 0.5]}
    return run(tmp_path_factory.mktemp("control"), log=log, params=params, online="raycal/NoisyCartPole-v0")


@pytest.fixture(scope="session")
def population(tmp_path_factory, log):
    params = {"lr": "loguniform(0.0001,0.5)", "epsilon": [0.01, 0.1]}
    settings = {
        "search": "pbt",
        "trials": 4,
        "intervals": 3,
        "steps": 3000,
        "online": "raycal/NoisyCartPole-v0",
    }
    return run(tmp_path_factory.mktemp("population"), log=log, params=params, **settings)


@pytest.fixture(scope="session")
def prediction(tmp_path_factory):
    """142 columns, two kinds of model, an error that blows up, and names and values of every kind."""
    folder = tmp_path_factory.mktemp("prediction")
    (folder / "own.py").write_text(OWN_AGENT)
    params = {
        "lr": "loguniform(0.00001,3)",
        ODD: ["</td><script>alert(1)</script>", "$\\frac{$", "=1+1", "/a/long/path/" * 9],
        "layers": [[64, 64], {"pi": [8]}, None],
        "normalise": [True, False],
        "depth": "randint(1,40)",
        "fixed": "a",
    }
    return run(
        folder / "<i>out",
        lambda params: -1e30 if 0.3 < params["lr"] < 1 else peak(params),
        log=raycal.read_log(sensors(900, 142), predict=ODD),
        online=raycal.read_log(sensors(400, 142, "2024-02-01"), predict=ODD),
        agent=f"{folder / 'own.py'}:train",
        model=["knn", "replay"],
        params=params,
        **{"search": "random", "trials": 24, "runs": 2, "online_runs": 2, "steps": 200},
    )
