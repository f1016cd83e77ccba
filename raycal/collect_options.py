"""What a user may say about collecting a log. Each field is also a flag of `raycal collect`.

Kept out of `raycal.testbeds`, whose import loads Gymnasium, so that `raycal --help` stays quick.
"""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from raycal.settings import Settings

Policy = Literal["learning", "random", "trained", "mixed", "controller", "plant-test"]
STEPS = 10_000


class CollectOptions(Settings):
    noun = "option"

    steps: PositiveInt = Field(default=STEPS, description="Transitions to log.")
    policy: Policy | None = Field(
        default=None,
        description="An agent that learns while it is logged; random actions; an agent that was trained "
        "first; random actions and then a trained agent; or a simulated loop's PI controller, alone or "
        "with a plant test. By default, controller where there is one, and else learning.",
    )
    agent: str | None = Field(
        default=None, description="sarsa, dqn or sac; by default, the cheapest that suits."
    )
    params: dict[str, Any] = Field(
        default={}, description="A hyperparameter of the agent.", json_schema_extra={"flag": "param"}
    )
    training_steps: PositiveInt = Field(default=30_000, description="How long a trained agent was trained.")
    trained_share: float = Field(default=0.5, gt=0, lt=1, description="The trained part of a mixed log.")
    seed: int = Field(default=0, ge=0, description="The same seed gives the same log.")
