"""What a user may ask of a comparison. Each field is also a flag of `raycal compare`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator

from raycal.logs.options import Names
from raycal.settings import Settings

LOGGED_STEPS, ONLINE_STEPS = 30_000, 5_000


class CompareOptions(Settings):
    noun = "option"

    models: Names = Field(
        default=[],
        description="A model to compare; by default, all that suit the log.",
        json_schema_extra={"flag": "model"},
    )
    settings: dict[str, dict[str, Any]] = Field(default={}, description="Each model's settings, by its name.")
    steps: Annotated[int, Field(ge=20)] | None = Field(
        default=None,
        description=f"Steps of a long rollout: {LOGGED_STEPS:,}, or {ONLINE_STEPS:,} with --online.",
    )
    runs: PositiveInt = Field(default=3, description="Long rollouts of each model.")
    horizon: PositiveInt = Field(default=100, description="Steps of the short rollouts that give the RMSE.")
    show: Names = Field(default=[], description="A column to draw and to warp; by default, three.")
    online: str | Callable[[], Any] | None = Field(
        default=None, description="The true environment: a Gymnasium id, or file.py:make_env."
    )
    policy: Literal["learning", "random"] = Field(
        default="learning", description="What acts in the models and in the true environment, with --online."
    )
    agent: str | None = Field(default=None, description="The agent that learns; by default, a cheap one.")
    invalid: str | Callable[..., Any] | None = Field(
        default=None,
        description="file.py:rule, where rule(states, actions, next_states) marks the impossible.",
    )
    grids: list[list[PositiveInt]] = Field(
        default=[],
        description="The MDP's bins: one number, or one for each column, such as 2,2,1.",
        json_schema_extra={"flag": "grid"},
    )
    sizes: list[Annotated[int, Field(ge=100)]] = Field(
        default=[],
        description="Also fit each model on only this many transitions.",
        json_schema_extra={"flag": "size", "metavar": "NUMBER"},
    )
    seed: int = Field(default=0, ge=0, description="The same seed gives the same figures.")

    @field_validator("grids", mode="before")
    @classmethod
    def _split(cls, grids: Any) -> Any:
        if not isinstance(grids, list | tuple):
            return grids
        return [str(grid).split(",") if isinstance(grid, str | int) else grid for grid in grids]
