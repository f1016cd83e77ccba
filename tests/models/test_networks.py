import subprocess
import sys

import numpy as np
import pytest
import torch

import raycal
from raycal.models.laplacian import dynamics_awareness, learn_representation, shortlist, uniqueness
from raycal.models.networks import layers
from raycal.models.networks.graph_drawing import graph_drawing
from raycal.models.networks.training import unpack
from tests.models.logs import assemble, cart_log, one_step


def test_the_compiled_gru_is_torchs():
    table = layers.layer_table([(3, 12), (4, 12), (4, 12), (4, 12)])
    weights = layers.initial_weights(table, 1, np.random.default_rng(0))
    reference = torch.nn.GRU(3, 4, num_layers=2)
    names = ["ih_l0", "hh_l0", "ih_l1", "hh_l1"]
    for name, (matrix, bias) in zip(names, unpack(torch.tensor(weights), table), strict=True):
        getattr(reference, f"weight_{name}").data, getattr(reference, f"bias_{name}").data = (
            matrix[0].T,
            bias[0, 0],
        )
    inputs, memory = np.random.default_rng(1).normal(size=(6, 3)).astype("f4"), np.zeros((2, 4), "f4")
    weights.flags.writeable = table.flags.writeable = False
    for row in inputs:
        layers.gru_step(weights[0], table, row, memory)
    np.testing.assert_allclose(memory, reference(torch.tensor(inputs))[1].detach(), atol=1e-5)


def test_a_gru_learns_what_only_the_past_tells():
    actions = np.random.default_rng(0).integers(2, size=1500)
    log = assemble([np.r_[0, 0, 0, actions[:-2]]], actions, np.zeros(1500), continuing=True)
    errors = {}
    for kind in ("gru", "mlp"):
        step = one_step(raycal.fit(log, kind, epochs=10), np.arange(100, 300))
        errors[kind] = np.abs(step.next_states - log.states[101:301]).mean()
    assert errors["gru"] < 0.1 and errors["mlp"] > 0.4


def test_the_ensemble_recovers_noise_that_varies_and_covers_nine_in_ten():
    rng = np.random.default_rng(0)
    states = rng.uniform(-1, 1, 6000)
    noise = np.where(states > 0, 0.1, 0.02)
    following = 0.5 * np.sin(3 * states) + noise * rng.normal(size=6000)
    log = assemble(list(np.column_stack([states, following])))
    model = raycal.fit(log, "ensemble", blocks=np.where(np.arange(6000) < 400, 0, -1), epochs=10)
    samples = one_step(model, np.repeat(np.arange(400), 50)).next_states.reshape(400, 50)
    for side in (states[:400] > 0, states[:400] < 0):
        assert np.median(samples.std(1)[side] / noise[:400][side]) == pytest.approx(1, abs=0.15)
    ranks = (samples < following[:400, None]).sum(1)
    assert 0.85 <= np.mean((ranks >= 3) & (ranks <= 48)) <= 0.95  # 46 of the 51 ranks


@pytest.mark.parametrize(("kind", "varies"), [("mlp", False), ("dropout", True), ("bayesian", True)])
def test_dropout_and_the_bayesian_network_draw_anew_at_each_step(kind, varies):
    log = assemble([np.sin(np.arange(500.0) ** 1.1)], continuing=True)
    model = raycal.fit(log, kind, epochs=5, **({"gaussian": False} if varies else {}))
    steps = one_step(model, np.full(20, 7)).next_states
    assert (len(np.unique(steps)) > 1) == varies


def test_the_theses_settings_train_all_three_heads():
    log = cart_log("discrete", episodes=60)
    log = assemble(
        np.split(log.states, log.bounds[1:-1]), log.actions, log.actions - 1.0 * log.terminal, log.terminated
    )
    shares = []
    model = raycal.fit(
        log,
        "mlp",
        outcomes="heads",
        linear=False,
        decay=False,
        patience=None,
        epochs=80,
        progress=shares.append,
    )
    step, history = one_step(model, np.arange(log.transitions)), model.notes["history"]
    assert np.abs(step.rewards - log.rewards).mean() < 0.1
    assert step.terminated[log.terminal].mean() > 0.5 and step.terminated[~log.terminal].mean() < 0.01
    assert (
        history["epoch"][-1] == pytest.approx(80, abs=0.1) and history["train"][-1] < history["train"][0] / 3
    )
    assert shares == sorted(shares) and shares[-1] == 1


def test_training_stops_early_when_there_is_nothing_to_learn():
    log = assemble([np.random.default_rng(0).normal(size=(300, 4))], continuing=True)
    assert raycal.fit(log, "mlp", epochs=500, patience=2).notes["history"]["epoch"][-1] < 100


def test_a_network_still_learns_on_a_wide_log():
    history = raycal.fit(raycal.collect("raycal/WaterPlant-v0", 5000, "random"), "mlp", epochs=10).notes[
        "history"
    ]
    assert history["train"][-1] < 0.95  # what the linear fit leaves has a variance of 1


def test_an_unknown_device_is_refused():
    with pytest.raises(raycal.InputError, match="device 'abacus'"):
        raycal.fit(cart_log("discrete"), "mlp", device="abacus")


def test_a_saved_network_steps_without_torch(tmp_path):
    raycal.fit(cart_log("discrete"), "gru", epochs=1).save(tmp_path / "gru.npz")
    code = "import sys, raycal; raycal.load_model(sys.argv[1]).env().step(0); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "gru.npz"], text=True).split()
    assert "numba" in loaded and "torch" not in loaded


def test_the_graph_drawing_objective_is_equation_4_7():
    # Attraction (1 + 0) / 2; the one pair's product is 2; the squared lengths are 1 and 5.
    here, there = torch.tensor([[[1.0, 0], [2, 1]]]), torch.tensor([[[1.0, 1], [2, 1]]])
    loss = graph_drawing(here, there, beta=torch.tensor([3.0]), zeta=torch.tensor([0.5]))
    assert loss.item() == pytest.approx(0.5 + 3 * 2**2 - 0.5 * (1 + 5))


def test_representations_are_filtered_by_uniqueness_and_ranked_by_awareness():
    here = np.array([[0.0], [4.0]])
    assert dynamics_awareness(here, here + 1) == 0.75
    assert uniqueness(np.array([[1.0], [1.0], [2.0], [3.0]])) == 0.75
    scores = [(0.99, 0.5), (0.7, 1), (0.9, 0.96), (0.6, 1), (0.8, 1)]
    assert shortlist([{"awareness": aware, "uniqueness": unique} for aware, unique in scores]) == [2, 4, 1]


def test_laplacian_distance_respects_a_wall():
    embed = learn_representation(raycal.collect("raycal/FourRooms-v0", 10_000, "random"), updates=500)
    here, across, within = embed(np.array([[3.7, 4.5], [3.7, 6.5], [3.7, 2.5]]))
    assert np.linalg.norm(here - across) > 1.5 * np.linalg.norm(here - within)
