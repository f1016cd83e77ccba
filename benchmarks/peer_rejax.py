"""Times rejax on one core, and prints JSON. benchmarks/agents.py runs it, possibly in another Python.

python benchmarks/peer_rejax.py dqn|sac WIDTH BATCH_SIZE REPLAY STEPS SEEDS...

It gets the same work as raycal's agents: ReLU layers, plain DQN targets, and one update per step.
"""

import json
import os
import sys
import time
from typing import Any


def build(name: str, width: int, batch_size: int, replay: int, steps: int) -> Any:
    import rejax
    from flax import linen
    from rejax.networks import DiscreteQNetwork, EpsilonGreedyPolicy

    shared = {"batch_size": batch_size, "num_envs": 1, "fill_buffer": 0, "buffer_size": replay}
    shared |= {"total_timesteps": steps, "eval_freq": steps, "skip_initial_evaluation": True}
    if name == "sac":
        algorithm = rejax.SAC.create(env="Pendulum-v1", hidden_layer_sizes=(width, width), **shared)
    else:
        algorithm = rejax.DQN.create(env="Acrobot-v1", ddqn=False, target_update_freq=32, polyak=0, **shared)
        network = EpsilonGreedyPolicy(DiscreteQNetwork)  # `create` takes no width
        algorithm = algorithm.replace(
            agent=network(hidden_layer_sizes=(width, width), action_dim=3, activation=linen.relu)
        )
    # Its evaluation episodes are not part of the work.
    return algorithm.replace(eval_callback=lambda *given: 0)


def main() -> None:
    name, (width, batch_size, replay, steps, *batches) = sys.argv[1], map(int, sys.argv[2:])
    if hasattr(os, "sched_setaffinity"):  # before JAX sizes its thread pools
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    import jax

    train, results = build(name, width, batch_size, replay, steps).train, []
    for seeds in batches:
        keys = jax.random.split(jax.random.PRNGKey(0), seeds)
        function, given = (train, keys[0]) if seeds == 1 else (jax.vmap(train), keys)
        times = [time.process_time()]
        compiled = jax.jit(function).lower(given).compile()
        times.append(time.process_time())
        for _ in range(2):
            jax.block_until_ready(compiled(given))
            times.append(time.process_time())
        rate = seeds * steps / min(times[2] - times[1], times[3] - times[2])
        results.append({"seeds": seeds, "steps_per_s": rate, "compile_s": times[1] - times[0]})
    print(json.dumps(results))


if __name__ == "__main__":
    main()
