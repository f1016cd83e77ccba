"""A study's plain values as the arguments of a Stable-Baselines3 algorithm, and back.

An algorithm takes most bad values without a word, and fails or learns nothing much later. So each value is
held to the type that its constructor declares.
"""

import inspect
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from raycal.agents.params import widths
from raycal.errors import InputError, unknown

# Set by raycal, or by the algorithm when it builds its policy.
RESERVED = {"policy", "env", "seed", "device", "observation_space", "action_space", "lr_schedule"}
HINTS = {
    "lr": "Did you mean 'learning_rate'?",
    "hidden": "Did you mean 'policy_kwargs.net_arch'?",
    "policy": "It is always MlpPolicy: leave it out.",
    "n_envs": "A run has one environment, as a plant is one: leave it out.",
    "seed": "Each run has its own, drawn from --seed.",
    "device": "Give --device.",
    **dict.fromkeys(("total_timesteps", "n_timesteps"), "A run's length is --steps."),
}
SHARES = {"gamma", "gae_lambda", "tau", "exploration_initial_eps", "exploration_final_eps"}
COUNTS = {"n_steps", "n_epochs", "batch_size", "buffer_size", "train_freq", "policy_delay", "n_critics"}


def to_arguments(algorithm: Any, params: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `algorithm("MlpPolicy", env, ...)`, from nested plain values."""
    import torch
    from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

    policy_class, policy = algorithm.policy_aliases["MlpPolicy"], params.get("policy_kwargs", {})
    if not isinstance(policy, dict):
        raise InputError("policy_kwargs holds settings by name, such as policy_kwargs.net_arch.")
    known = [*_declared(algorithm), *(f"policy_kwargs.{name}" for name in _declared(policy_class))]
    for name in [*params, *(f"policy_kwargs.{name}" for name in policy)]:
        if name in HINTS:
            raise InputError(f"Unknown hyperparameter {name!r} of sb3:{algorithm.__name__}. {HINTS[name]}")
        if name not in known:
            raise unknown("hyperparameter", name, known)

    readers: dict[str, Callable[[Any], Any]] = {
        "net_arch": lambda shape: _networks(
            shape, "vf" if issubclass(algorithm, OnPolicyAlgorithm) else "qf"
        ),
        "activation_fn": lambda name: _find_class("activation_fn", name, torch.nn.modules.activation),
        "optimizer_class": lambda name: _find_class("optimizer_class", name, torch.optim),
    }
    policy = {name: readers[name](value) if name in readers else value for name, value in policy.items()}
    arguments = {name: _typed(algorithm, name, value) for name, value in params.items()}
    if policy:
        arguments["policy_kwargs"] = {name: _typed(policy_class, name, policy[name]) for name in policy}
    return arguments


def to_plain(value: Any) -> Any:
    """What YAML and JSON can hold, and `to_arguments` reads."""
    if isinstance(value, dict):
        return {name: to_plain(part) for name, part in value.items()}
    if isinstance(value, tuple):
        return list(value)
    return value.__name__ if isinstance(value, type) else value


@cache
def _declared(constructor: type) -> dict[str, Any]:
    parameters = inspect.signature(constructor, eval_str=True).parameters
    return {
        name: each.annotation for name, each in parameters.items() if name not in RESERVED and name[0] != "_"
    }


@cache
def _adapter(constructor: type, name: str) -> TypeAdapter:
    return TypeAdapter(_declared(constructor)[name], config=ConfigDict(arbitrary_types_allowed=True))


def _typed(constructor: type, name: str, value: Any) -> Any:
    """The value as its declared type: `1e5` as an integer, or a list as a tuple."""
    refusal = f"The hyperparameter {name!r} cannot be {value!r}."
    try:
        typed = _adapter(constructor, name).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        fix = {
            "int_from_float": " Search integers with randint(a,b), or list them.",
            "is_instance_of": " To pass an object, build the algorithm in a train function of your own.",
        }.get(first["type"], "")
        raise InputError(f"{refusal} {first['msg']}.{fix}") from None
    if name in SHARES and not 0 <= typed <= 1:
        raise InputError(f"{refusal} It must lie between 0 and 1.")
    if name in COUNTS and isinstance(typed, int) and typed < 1:
        raise InputError(f"{refusal} It must be at least 1.")
    return typed


def _networks(shape: Any, critic: str) -> Any:
    """Widths for all networks, or for `pi` and the critic apart. Each may be written like `hidden`."""
    if not isinstance(shape, dict):
        return _layers(shape)
    for name in shape.keys() - {"pi", critic}:
        raise unknown("network of net_arch", name, ["pi", critic])
    return {name: _layers(layers) for name, layers in shape.items()}


def _layers(shape: Any) -> Any:
    layers = widths(shape) if isinstance(shape, int | str) else shape
    if isinstance(layers, list) and 0 in layers:
        raise InputError(f"net_arch cannot be {shape!r}: a layer needs a unit. For no hidden layer, give [].")
    return layers


def _find_class(setting: str, name: Any, module: ModuleType) -> type:
    """`ReLU`, also written `relu` or `nn.ReLU`."""
    classes = {key: getattr(module, key) for key in module.__all__ if isinstance(getattr(module, key), type)}
    for key, found in classes.items():
        if key.casefold() == str(name).rpartition(".")[2].casefold():
            return found
    raise unknown(setting, str(name), classes)
