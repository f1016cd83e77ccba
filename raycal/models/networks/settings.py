"""The settings of the models that train networks."""

from typing import Literal, NamedTuple

from pydantic import Field

from raycal.models.delta import DeltaSettings
from raycal.models.model import ModelSettings


class TrainingSettings(ModelSettings):
    """Of every kind that trains a network."""

    layers: int = Field(2, ge=0, le=10, description="Hidden layers, of each head if there are several.")
    lr: float | None = Field(None, gt=0, description="Adam's rate; None is 0.01, or less for wide states.")
    decay: bool = Field(True, description="Lower the learning rate to zero along a cosine.")
    batch_size: int = Field(128, ge=1, le=65_536, description="Transitions in an update.")
    validation: float = Field(0.1, gt=0, le=0.5, description="The share of a copy's rows to validate on.")


class NetworkSettings(TrainingSettings, DeltaSettings):
    hidden: int | None = Field(
        None, ge=1, le=4096, description="Units a layer; None is 64, or 128 for wide states."
    )
    reward_hidden: int = Field(32, ge=1, le=4096, description="Units a layer in the reward head.")
    termination_hidden: int = Field(32, ge=1, le=4096, description="Units a layer in the termination head.")
    outcomes: Literal["auto", "heads"] = Field(
        "auto",
        description="'auto' takes ends and stepped rewards from the nearest logged arrival, not a head.",
    )
    linear: bool = Field(True, description="Let the network learn only what a linear fit leaves.")
    epochs: float | None = Field(
        None, gt=0, description="Passes over the log; None is 40, in 200 to 4,000 updates."
    )
    patience: int | None = Field(20, ge=1, description="Early stopping: checks without a gain, of 40.")


class StochasticSettings(NetworkSettings):
    gaussian: bool = Field(True, description="Predict and draw the process's own noise, beside the mean.")


class EnsembleSettings(StochasticSettings):
    members: int = Field(5, ge=1, le=100, description="Gaussian networks in each copy.")


class DropoutSettings(StochasticSettings):
    dropout: float = Field(0.1, ge=0, lt=1, description="The chance that a unit is left out of a step.")


class BayesianSettings(StochasticSettings):
    kl_weight: float = Field(0.01, ge=0, description="The weight of the mean KL divergence from N(0, 1).")


class GruSettings(NetworkSettings):
    layers: int = Field(1, ge=0, le=10, description="Hidden layers of each head.")
    memory: int = Field(32, ge=1, le=4096, description="Units in each GRU layer.")
    memory_layers: int = Field(1, ge=1, le=10, description="GRU layers.")
    burn_in: int = Field(5, ge=0, le=1000, description="Logged steps that fill the memory before it counts.")
    sequence: int = Field(10, ge=1, le=1000, description="Steps that count in a training sequence.")


class Architecture(NamedTuple):
    """How a kind differs from the plain feed-forward network. Its settings fill the fields that they name."""

    gaussian: bool = False
    members: int = 1
    dropout: float = 0.0
    kl_weight: float | None = None
    memory: int = 0
    memory_layers: int = 0
    burn_in: int = 0
    sequence: int = 1
