"""The built-in agents' hyperparameters, apart from the agents so that checking them needs no torch."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveFloat, PositiveInt, create_model, field_validator

from raycal.errors import InputError
from raycal.settings import Settings
from raycal.tasks.task import Task

MAX_ACTION_GRID = 4096
Share = Annotated[float, Field(ge=0, le=1)]


def widths(hidden: int | str | list[int]) -> list[int]:
    """One width means two layers. `256x128` is a list that fits among the commas of `--param`."""
    if isinstance(hidden, list):
        return hidden
    parts = str(hidden).split("x")
    if not all(part.isdecimal() for part in parts):
        raise InputError(
            f"Cannot read {hidden!r} as layers. Give a width such as 64, or widths such as 256x128."
        )
    return [int(part) for part in parts] * (2 if len(parts) == 1 else 1)


class Hyperparameters(Settings):
    noun: ClassVar[str] = "hyperparameter"
    # Those that may differ between the runs of a batch, and change in mid-run.
    retunable: ClassVar[tuple[str, ...]]
    # Those that pre-trained weights depend on.
    architecture: ClassVar[tuple[str, ...]]

    def for_task(self, task: Task) -> dict[str, Any]:
        """Every value, including those whose default or limit depends on the task."""
        return self.model_dump()


class TdParams(Hyperparameters):
    retunable: ClassVar[tuple[str, ...]] = ("lr",)
    architecture = ("hidden",)

    lr: float = Field(1e-3, ge=0, description="Adam's step size.")
    hidden: PositiveInt | list[PositiveInt] = Field(
        64, description="A width for two layers, or a list of widths."
    )
    batch_size: PositiveInt = Field(32, description="Transitions in an update.")
    buffer_size: PositiveInt = Field(100_000, description="Transitions that the replay holds.")
    warmup: PositiveInt = Field(32, description="The step at which updates begin.")

    @field_validator("hidden", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return widths(value) if isinstance(value, str) and "x" in value else value


class DqnParams(TdParams):
    retunable = ("lr", "epsilon", "gamma")

    epsilon: Share = Field(0.1, description="The chance of a random action.")
    gamma: Share = Field(0.99, description="The discount.")
    target_period: PositiveInt = Field(32, description="Updates between copies to the target network.")


class SacParams(TdParams):
    retunable = ("lr", "temperature", "tau", "gamma")

    temperature: Annotated[float, Field(ge=0)] | Literal["auto"] = Field(
        "auto", description="The weight of entropy, or `auto` to learn it."
    )
    tau: float = Field(0.005, gt=0, le=1, description="The step of the target critics towards the critics.")
    gamma: Share = Field(0.99, description="The discount.")


class _SarsaParams(Hyperparameters):
    retunable = ("lr", "epsilon", "temperature", "lambda", "gamma")
    architecture = ("tilings", "tiles", "action_levels", "initial_value")

    lr: float = Field(0.1, ge=0, description="The step size, shared among the tilings.")
    epsilon: Share = Field(0.1, description="The chance of a random action.")
    temperature: float = Field(0.0, ge=0, description="Of a softmax over the other choices; 0 is greedy.")
    initial_value: float = Field(0.0, description="Every action's value at the start.")
    gamma: Share = Field(0.99, description="The discount.")
    tilings: int = Field(8, ge=1, le=256, description="Overlapping grids.")
    tiles: PositiveFloat | None = Field(None, description="Tiles between a column's 5th and 95th percentile.")
    action_levels: int = Field(5, ge=2, description="Values of each continuous action column.")

    def for_task(self, task: Task) -> dict[str, Any]:
        actions = self.action_levels ** len(getattr(task.action_space, "low", ()))
        if actions > MAX_ACTION_GRID:
            raise InputError(
                f"Sarsa would choose among {actions:,} actions, and the most is {MAX_ACTION_GRID:,}. "
                "Lower action_levels, or use --agent sac."
            )
        # A grid's cells multiply with its columns, and a run must meet each cell many times to learn.
        return self.model_dump() | {"tiles": self.tiles or max(1.0, 6 / len(task.low))}


_trace_decay: dict[str, Any] = {"lambda": (Share, Field(0.9, description="The decay of the traces."))}
SarsaParams = create_model("SarsaParams", __base__=_SarsaParams, **_trace_decay)  # `lambda` is a keyword
