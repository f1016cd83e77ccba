"""The models' accuracy on simulated logs, and their speed as a ratio to a peer in the same run.

python benchmarks/models.py [walls] [gridworld] [noise] [step] [ensemble] [copies] [--rows N]

Times are CPU times on one core, without compiling. A ratio above 1 means that raycal is faster.
"""

import argparse
import resource
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy.spatial import cKDTree
from threadpoolctl import threadpool_limits

import raycal
from raycal.logs.log import Log
from raycal.models.laplacian import learn_representation
from raycal.models.model import Model
from raycal.testbeds.gridworld import invalid_transitions
from raycal.testbeds.policies import random_actions
from raycal.testbeds.recording import record_actions
from raycal.testbeds.world import GymWorld

NOISY = [
    f"raycal/Noisy{name}-v0" for name in ("CartPole", "MountainCar", "MountainCarContinuous", "Pendulum")
]


class Row(NamedTuple):
    name: str
    ours: float  # seconds
    peer: float
    ratio: float


def row(name: str, ours: float, peer: float) -> Row:
    return Row(name, ours, peer, peer / ours)


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    with threadpool_limits(1):
        began = time.process_time()
        result = work()
        return time.process_time() - began, result


@cache
def gridworld_log(seed: int) -> Log:
    """Coblin's mix (5.2.3): 19,000 random transitions and 1,000 of a trained agent."""
    return raycal.collect("raycal/FourRooms-v0", 20_000, "mixed", seed, trained_share=0.05)


def walls(seeds: int = 3) -> None:
    print("Logged states 1.5 to 2.5 apart: Laplacian distance with a wall between them / without")
    for seed in range(seeds):
        log = gridworld_log(seed)
        a, b = log.states[np.random.default_rng(seed).integers(len(log.states), size=(2, 200_000))]
        near = np.abs(np.linalg.norm(a - b, axis=1) - 2) < 0.5
        a, b, embed = a[near], b[near], learn_representation(log, seed)
        walled = invalid_transitions(a, None, b)["through obstacle"]
        across, within = (
            np.linalg.norm(embed(a[some]) - embed(b[some]), axis=1) for some in (walled, ~walled)
        )
        ratio, further = np.median(across) / np.median(within), (across[:, None] > within[:1000]).mean()
        print(f"  log {seed}: medians {ratio:.1f}x, further in {further:.0%} of pairs")


def gridworld(seeds: int = 3) -> None:
    print("Invalid transitions in the gridworld: into a wall, through one, too long, any")
    for kind in ("knn", "mlp", "local-knn"):
        shares: dict[str, list] = {"random actions": [], "full-size actions": []}
        for seed in range(seeds):
            model = raycal.fit(gridworld_log(seed), kind, seed=seed)
            actions = random_actions(model.task.action_space, 5000, range(3))
            for found, taken in zip(shares.values(), (actions, np.sign(actions + 0.3)), strict=True):
                steps = record_actions(model.batch([0] * 3, range(3)), taken)
                steps = steps.where(~steps.outside)
                kinds = np.array(
                    [*invalid_transitions(steps.states, steps.actions, steps.next_states).values()]
                )
                found.append([*kinds.mean(1), kinds.any(0).mean()])
        for policy, found in shares.items():
            print(f"  {kind:<10} {policy:<18}", *(f"{share:6.1%}" for share in np.mean(found, axis=0)))


def fit_with_test_set(log: Log, kind: str, **settings: Any) -> tuple[Model, np.ndarray]:
    """A model that has not seen a fifth of the episodes, and their transitions."""
    blocks = np.where(log.episode % 5 == 0, 0, -1)
    return raycal.fit(log, kind, blocks=blocks, reach=None, **settings), np.flatnonzero(blocks == 0)


def sample_steps(model: Model, transitions: np.ndarray, draws: int) -> np.ndarray:
    """Next states [draws, transitions, columns] from these logged states and actions."""
    batch, samples = model.batch([0] * len(transitions), range(len(transitions))), []
    for _ in range(draws):
        batch.reset_to(transitions)
        samples.append(batch.step(model.log.actions[transitions]).next_states.copy())
    return np.array(samples)


def noise(transitions: int = 20_000) -> None:
    print("Share of held-out values within the 90% interval, and the noise found / the true noise")
    for name in NOISY:
        log, true_noise = raycal.collect(name, transitions, "random"), GymWorld(name).dynamics.noise
        for kind, gaussian in [("ensemble", True), *product(("dropout", "bayesian"), (True, False))]:
            model, held = fit_with_test_set(log, kind, gaussian=gaussian)
            held = held[:: len(held) // 1000]
            samples, true = sample_steps(model, held, 200), log.states[log.rows[held] + 1]
            low, high = np.quantile(samples, [0.05, 0.95], axis=0)
            variances = samples.var(0, dtype=float)
            if len(true_noise) < len(log.columns):  # a cosine and a sine share the noise of their angle
                variances = np.column_stack([variances[:, :2].sum(1), variances[:, 2:]])
            found = np.sqrt(np.median(variances, axis=0)) / true_noise
            covered = ((low <= true) & (true <= high)).mean()
            print(f"  {name:<38} {kind:<9} {gaussian=!s:<6} {covered:6.1%}", found.round(2))


def env_step(kind: str, steps: int = 20_000) -> Row:
    """Against CartPole without Gymnasium's wrappers. Both include their resets."""
    actions = np.random.default_rng(0).integers(2, size=steps).tolist()

    def play(env: gymnasium.Env) -> None:
        env.reset(seed=0)
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    envs = (
        raycal.fit(raycal.collect("CartPole-v1", 10_000, "random"), kind).env(),
        gymnasium.make("CartPole-v1").unwrapped,
    )
    ours, peer = np.min([[timed(partial(play, env))[0] for env in envs] for _ in range(4)], axis=0) / steps
    return row(f"One Env step, {kind} / Gymnasium's CartPole", ours, peer)


def knn_copies(rows: int = 3_200_000) -> Row:
    """SciPy builds one copy's tree and answers 200 of its queries; that is scaled to five whole tables."""
    raycal.fit(raycal.collect("raycal/WaterPlant-v0", 500, "random"), "knn")
    log = raycal.collect("raycal/WaterPlant-v0", rows, "random")
    ours, model = timed(partial(raycal.fit, log, "knn", copies=5))
    peak, recall = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, model.notes["recall"]
    points = model.task.scaling.apply(log.states[log.rows[model.blocks != 0]])
    del model, log
    building, tree = timed(lambda: cKDTree(points))
    queries = points[np.random.default_rng(0).choice(len(points), 200)]
    searching = timed(lambda: tree.query(queries, 3))[0] / len(queries)
    name = f"Five kNN copies of {rows:,} x 142 (recall {recall:.3f}, peak {peak:.1f} GB) / SciPy's k-d tree"
    return row(name, ours, 5 * (building + searching * len(points)))


def plain_ensemble(log: Log, own: np.ndarray, held: np.ndarray) -> list[tuple[float, float]]:
    """Jeeva's loop (3.4) on scaled data: the seconds so far and the held-out loss after each of 50 epochs."""
    import torch
    from torch import nn

    states, changes = log.states[log.rows], log.states[log.rows + 1] - log.states[log.rows]
    inputs = np.column_stack(
        [(states - states.mean(0)) / states.std(0), np.eye(len(log.action_values))[log.actions]]
    )
    inputs, targets = torch.tensor(inputs).float(), torch.tensor(changes / changes.std(0))
    shapes = list(pairwise([inputs.shape[1], 20, 20, 20, 2 * targets.shape[1]]))
    torch.manual_seed(0)
    members = nn.ModuleList(
        nn.Sequential(*[part for shape in shapes for part in (nn.Linear(*shape), nn.ReLU())][:-1])
        for _ in range(5)
    )
    adam = torch.optim.Adam(members.parameters(), lr=0.01)

    def predict(batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        means, log_spreads = torch.stack([member(inputs[batch]) for member in members]).chunk(2, dim=2)
        return means, log_spreads.clamp(-10, 2).exp()

    def epoch() -> None:
        for batch in torch.tensor(own)[torch.randperm(len(own))].split(256):
            adam.zero_grad()
            (-torch.distributions.Normal(*predict(batch)).log_prob(targets[batch])).mean().backward()
            adam.step()

    curve, seconds = [], 0.0
    for _ in range(50):
        seconds += timed(epoch)[0]
        means, spreads = (part.detach().numpy() * changes.std(0) for part in predict(held))
        curve.append(
            (seconds, gaussian_loss(changes[held], means.mean(0), means.var(0) + (spreads**2).mean(0)))
        )
    return curve


def gaussian_loss(true: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> float:
    return float(np.mean(np.log(variance) + (true - mean) ** 2 / variance) / 2)


def ensemble_fit(transitions: int = 50_000) -> Row:
    """raycal's whole fit of Jeeva's five 3x20 networks, against the loop's time to its own best loss.

    raycal doubles its epochs until it is within 0.01 of that loss, and the fit that gets there is timed.
    """
    log = raycal.collect(NOISY[0], transitions, "random")
    fit = partial(fit_with_test_set, log, "ensemble", hidden=20, layers=3, batch_size=256)
    test = fit(epochs=0.1)[1]
    held = test[:: len(test) // 2000]
    curve = plain_ensemble(log, np.setdiff1d(np.arange(log.transitions), test), held)
    target = min(loss for _, loss in curve) + 0.01
    for epochs in (1, 2, 4, 8, 16, 32, 64):
        ours, (model, _) = timed(partial(fit, epochs=epochs))
        samples = sample_steps(model, held, 400)
        loss = gaussian_loss(
            log.states[log.rows[held] + 1], samples.mean(0, dtype=float), samples.var(0, dtype=float)
        )
        if loss <= target:
            break
    name = (
        f"Ensemble on {transitions:,} transitions (loss {loss:.3f}, target {target:.3f}) / a plain torch loop"
    )
    return row(name, ours, next(seconds for seconds, reached in curve if reached <= target))


ROWS: dict[str, Callable[[], Row]] = {
    **{f"step-{kind}": partial(env_step, kind) for kind in ("knn", "local-knn", "mlp")},
    "ensemble": ensemble_fit,
    "copies": knn_copies,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["copies", "step", "ensemble", "walls", "gridworld", "noise"]
    )
    parser.add_argument("--rows", type=int, default=3_200_000, help="of the plant log for five kNN copies")
    options = parser.parse_args()
    for part in options.parts:
        if report := {"walls": walls, "gridworld": gridworld, "noise": noise}.get(part):
            report()
        for key in (key for key in ROWS if key.startswith(part)):
            name, ours, peer, ratio = knn_copies(options.rows) if key == "copies" else ROWS[key]()
            print(f"{name:<90} {ours:>9.3g} s {peer:>9.3g} s {ratio:>7.2f}x", flush=True)
