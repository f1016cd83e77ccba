"""What a study found, in Python and in its files."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from raycal.errors import InputError
from raycal.records import StudyResult
from raycal.report.formatting import settings_text
from raycal.study.storage.folder import read_result
from raycal.study.storage.outputs import flat_row

if TYPE_CHECKING:
    import gymnasium
    import optuna

    from raycal.testbeds.world import EnvSource

COLUMNS = ("score", "low", "high", "runs", "diverged", "online_score", "shortlisted", "outside", "params")


class VerdictDict(dict):
    """`level` and `reasons`, as attributes or as keys."""

    @property
    def level(self) -> str:
        return self["level"]

    @property
    def reasons(self) -> list[str]:
        return self["reasons"]


@dataclass(frozen=True, repr=False)
class Result:
    out: Path
    record: StudyResult

    @classmethod
    def load(cls, out: str | Path) -> Result:
        """The result of a study that has ended."""
        return cls(Path(out), read_result(Path(out)))

    @cached_property
    def data(self) -> dict[str, Any]:
        """The content of result.json."""
        return self.record.to_data()

    @property
    def best_params(self) -> dict[str, Any]:
        """The pick, under the names that the study searched."""
        return self.record.best_params

    @property
    def best_arguments(self) -> dict[str, Any]:
        """The pick as the agent takes it: nested, and for Stable-Baselines3 with torch's classes."""
        from raycal.agents.adapters.external import nested
        from raycal.agents.adapters.sb3 import Sb3Agent

        agent = self.record.conditions.agent
        if agent.startswith("sb3:"):
            return Sb3Agent(agent.removeprefix("sb3:")).arguments(self.best_params)
        return nested(self.best_params)

    def env(self, source: EnvSource) -> gymnasium.Env:
        """An environment as the agent was tuned for it: with the log's columns and actions, and its scaling.

        `source` is what `online` takes: a Gymnasium id, `file.py:make_env`, or a function that makes one.
        """
        from gymnasium import Wrapper

        from raycal.agents.scaled import ScaledEnv
        from raycal.models.kinds import load_model
        from raycal.testbeds.world import GymWorld

        conditions = self.record.conditions
        if conditions.predicts:
            raise InputError("A predictor has no environment. Scale its readings as scaling.json says.")
        model = load_model(self.out / "models" / f"{self.record.models[0].kind}.npz")
        env: gymnasium.Env = Wrapper(GymWorld(source, model.log).env())
        env.observation_space, env.action_space = model.task.observation_space, model.task.action_space
        return ScaledEnv.load(env, self.out / conditions.scaling) if conditions.scaling else env

    @property
    def shortlist(self) -> list[dict[str, Any]]:
        """The pick, and the candidates that the runs cannot tell from it."""
        return self.record.shortlist

    @property
    def verdict(self) -> VerdictDict:
        return VerdictDict(self.data["verdict"])

    @property
    def online(self) -> dict[str, Any] | None:
        return self.data["online"]

    @property
    def schedule(self) -> list[dict[str, Any]] | None:
        """PBT only: the `params` that hold from each `step` on."""
        return self.data["schedule"]

    @property
    def candidates(self) -> pd.DataFrame:
        """A row per candidate, best first, with a column per hyperparameter."""
        return pd.DataFrame(
            flat_row({"rank": row["rank"]}, row["params"], {name: row[name] for name in COLUMNS})
            for row in self.data["candidates"]
        )

    @property
    def runs(self) -> pd.DataFrame:
        return pd.read_csv(self.out / "runs.csv")

    def optuna_study(self) -> optuna.Study:
        """The candidates as an Optuna study, for its plots."""
        import optuna
        from sqlalchemy import URL

        url = URL.create("sqlite", database=str(self.out / "optuna.db"))
        return optuna.load_study(study_name=None, storage=url.render_as_string())

    def __repr__(self) -> str:
        return f"Result({settings_text(self.best_params)}; {self.verdict.level}; in {self.out})"
