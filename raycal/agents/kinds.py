"""The table of agents."""

from __future__ import annotations

from typing import TYPE_CHECKING

from raycal.agents.agent import DEFAULTS, AgentKind
from raycal.agents.builtin import BuiltIn
from raycal.agents.own import OwnAgent
from raycal.agents.params import DqnParams, SacParams, SarsaParams, TdParams
from raycal.agents.sb3 import ALGORITHMS, Sb3Agent
from raycal.errors import InputError, unknown
from raycal.plugins import is_plugin

if TYPE_CHECKING:
    from raycal.task import Task

_SARSA_GRID = {"lr": [0.03, 0.1, 0.3, 0.6], "epsilon": [0.0, 0.03, 0.1], "lambda": [0.5, 0.9]}
AGENTS = {
    agent.name: agent
    for agent in [
        BuiltIn(
            "dqn", DqnParams, ["discrete"], {"lr": "loguniform(1e-5,1e-2)", "epsilon": "uniform(0.01,0.3)"}
        ),
        BuiltIn(
            "sac", SacParams, ["continuous"], {"lr": "loguniform(1e-5,1e-2)", "tau": "loguniform(2e-3,1e-1)"}
        ),
        BuiltIn("td", TdParams, ["prediction"], {"lr": "loguniform(1e-6,1e-1)"}),
        BuiltIn("sarsa", SarsaParams, ["discrete", "continuous"], _SARSA_GRID),
    ]
}


def find_agent(name: str) -> AgentKind:
    """A built-in agent, `sb3:PPO` and the like, `file.py:train` or `module:train`."""
    if name in AGENTS:
        return AGENTS[name]
    if name.startswith("sb3:"):
        return Sb3Agent(name.removeprefix("sb3:"))
    if is_plugin(name):
        return OwnAgent(name)
    if name.endswith(".py"):
        raise InputError(f"Name the function of {name} that trains the agent, as in {name}:train.")
    raise unknown(
        "agent", name, [*AGENTS, *(f"sb3:{algorithm}" for algorithm in ALGORITHMS), "file.py:train"]
    )


def default_agent(task: Task) -> str:
    return DEFAULTS[task.form]
