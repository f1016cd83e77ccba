"""The table of agents."""

from raycal.agents.adapters.external import External
from raycal.agents.adapters.function import FunctionAgent
from raycal.agents.adapters.sb3 import ALGORITHMS, Sb3Agent
from raycal.agents.builtin import BuiltIn
from raycal.agents.params import DqnParams, SacParams, SarsaParams, TdParams
from raycal.errors import InputError, unknown
from raycal.plugins import is_plugin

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


def find_agent(name: str) -> BuiltIn | External:
    """A built-in agent, `sb3:PPO` and the like, `file.py:train` or `module:train`."""
    if name in AGENTS:
        return AGENTS[name]
    if name.startswith("sb3:"):
        return Sb3Agent(name.removeprefix("sb3:"))
    if is_plugin(name):
        return FunctionAgent(name)
    if name.endswith(".py"):
        raise InputError(f"Name the function of {name} that trains the agent, as in {name}:train.")
    raise unknown(
        "agent", name, [*AGENTS, *(f"sb3:{algorithm}" for algorithm in ALGORITHMS), "file.py:train"]
    )
