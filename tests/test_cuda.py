"""The CUDA path gives what the CPU path gives. These tests need a GPU, and skip without one."""

import numpy as np
import pytest
import torch

import raycal
from raycal.agents.kinds import find_agent
from raycal.agents.pretrain import pretrain
from raycal.study.cluster.local import connect
from tests.agents.probes import drifting
from tests.models.logs import cart_log, one_step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
FORMS = {"dqn": "discrete", "sac": "continuous", "td": "prediction"}


def trained(name, device, params=None, seeds=(4, 9), steps=80):
    world = drifting(FORMS[name], width=3)
    runs = find_agent(name).start(world.task, params or {"warmup": 4}, seeds, device=device)
    batch = world.batch([0] * len(seeds), seeds)
    return runs, batch, runs.advance(batch, steps)


def assert_close_weights(first, second):
    weights = second.learner.weights()
    for key, array in first.learner.weights().items():
        np.testing.assert_allclose(weights[key], array, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", FORMS)
def test_an_agent_learns_as_on_the_cpu(name):
    on_gpu, untrained = trained(name, "cuda")[0], trained(name, "cuda", steps=1)[0].learner.weights()
    assert on_gpu.learner.optimisers[0].weights.flat.is_cuda
    assert all(np.abs(array - untrained[key]).max() > 1e-3 for key, array in on_gpu.learner.weights().items())
    assert_close_weights(trained(name, "cpu")[0], on_gpu)


@pytest.mark.parametrize("name", FORMS)
def test_a_diverged_run_leaves_the_others_alone(name):
    alone = trained(name, "cuda", seeds=[9])[0].learner.weights()
    runs, _, history = trained(name, "cuda", [{"warmup": 4, "lr": 1e30}, {"warmup": 4}])
    assert history.diverged.tolist() == [True, False]
    for key, array in runs.learner.weights().items():
        np.testing.assert_allclose(array[1], alone[key][0], atol=1e-4, err_msg=key)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(("saved_on", "loaded_on"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_checkpoint_goes_on_on_the_other_device(name, saved_on, loaded_on, tmp_path):
    first, batch, _ = trained(name, saved_on, steps=40)
    first.save(tmp_path / "runs")
    second = trained(name, loaded_on, steps=1)[0]
    second.load(tmp_path / "runs")
    second.advance(batch, 40)
    assert_close_weights(trained(name, "cpu")[0], second)


@pytest.mark.parametrize("name", FORMS)
def test_pretraining_gives_the_cpus_weights(name):
    log = cart_log(FORMS[name])
    task = raycal.fit(log, "static").task
    cpu, gpu = (pretrain(find_agent(name), log, task, {}, 50, device=device) for device in ("cpu", "cuda"))
    for key, array in cpu.items():
        np.testing.assert_allclose(gpu[key], array, atol=1e-4, err_msg=key)


@pytest.mark.parametrize("kind", ["mlp", "gru", "ensemble", "dropout", "bayesian", "laplacian-knn"])
def test_a_model_trains_as_well_as_on_the_cpu_and_repeats_itself(kind):
    log, held_out = cart_log("continuous"), np.arange(200)
    blocks = np.where(np.arange(log.transitions) < len(held_out), 0, -1)
    cpu, gpu, again = (
        one_step(raycal.fit(log, kind, blocks=blocks, device=device), held_out).next_states
        for device in ("cpu", "cuda", "cuda")
    )
    truth, still = log.states[log.rows[held_out] + 1], log.states[log.rows[held_out]]
    cpu_error, gpu_error, still_error = (np.abs(states - truth).mean() for states in (cpu, gpu, still))
    assert gpu_error < 1.5 * cpu_error + 0.02 * still_error
    np.testing.assert_array_equal(gpu, again)


@pytest.fixture(scope="module")
def ray_with_a_gpu():
    with connect(address=None, cpus=2, dashboard=False):
        yield


@pytest.mark.usefixtures("ray_with_a_gpu")
@pytest.mark.parametrize(
    "settings",
    [
        {"agent": "dqn", "params": {"lr": [0, 3e-3]}},
        {"agent": "dqn", "params": {"lr": [0, 3e-3]}, "search": "pbt", "trials": 4, "intervals": 2},
        {"agent": "sb3:DQN", "params": {"learning_rate": [1e-9, 3e-3]}, "steps": 300},
    ],
    ids=["grid", "pbt", "sb3"],
)
def test_a_study_scores_as_on_the_cpu(settings, tmp_path):
    settings = {"model": "knn", "steps": 120, "bootstraps": 2, "runs": 1, "quiet": True} | settings
    cpu, gpu = (
        raycal.Study(log=cart_log("discrete"), **settings, device=device, out=tmp_path / device).run()
        for device in ("cpu", "cuda")
    )
    assert gpu.best_params == cpu.best_params
    np.testing.assert_allclose(gpu.candidates["score"], cpu.candidates["score"], rtol=0.1)
