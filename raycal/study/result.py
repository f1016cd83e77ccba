"""What a study found, in Python and in its files."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from raycal.errors import InputError
from raycal.files import csv_text
from raycal.report.words import settings_text
from raycal.study.folder import read_json

if TYPE_CHECKING:
    import gymnasium
    import optuna

    from raycal.testbeds.world import EnvSource

COLUMNS = ("score", "low", "high", "runs", "diverged", "online_score", "shortlisted", "outside", "params")


class Verdict(dict):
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
    data: dict[str, Any]  # the content of result.json

    @classmethod
    def load(cls, out: str | Path) -> Result:
        """The result of a study that has ended."""
        return cls(Path(out), read_json(Path(out) / "result.json"))

    @property
    def best_params(self) -> dict[str, Any]:
        """The pick, under the names that the study searched."""
        return self.data["best_params"]

    @property
    def best_arguments(self) -> dict[str, Any]:
        """The pick as the agent takes it: nested, and for Stable-Baselines3 with torch's classes."""
        from raycal.agents.external import nested
        from raycal.agents.sb3 import Sb3Agent

        agent = self.data["conditions"]["agent"]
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

        conditions = self.data["conditions"]
        if conditions["task"] == "prediction":
            raise InputError("A predictor has no environment. Scale its readings as scaling.json says.")
        model = load_model(self.out / "models" / f"{self.data['models'][0]['kind']}.npz")
        env: gymnasium.Env = Wrapper(GymWorld(source, model.log).env())
        env.observation_space, env.action_space = model.task.observation_space, model.task.action_space
        return ScaledEnv.load(env, self.out / conditions["scaling"]) if conditions["scaling"] else env

    @property
    def shortlist(self) -> list[dict[str, Any]]:
        """The pick, and the candidates that the runs cannot tell from it."""
        return self.data["shortlist"]

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.data["verdict"])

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


def flat_row(before: dict[str, Any], params: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """A table's row with a column per hyperparameter; one whose name is taken becomes `params.NAME`."""
    named = {f"params.{name}" if name in before | after else name: value for name, value in params.items()}
    return before | named | after


def to_csv(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False)
        return csv_text(value) if isinstance(value, str) else value

    table = pd.DataFrame(
        [{cell(name): cell(value) for name, value in row.items()} for row in rows], dtype=object
    )
    return table.to_csv(index=False, lineterminator="\n")
