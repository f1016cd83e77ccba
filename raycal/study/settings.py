"""A study's settings. Each is a field here, a flag of `raycal tune` and a key of the study file."""

import inspect
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from raycal.errors import unknown
from raycal.logs.options import LogOptions, Names, Seconds, Text
from raycal.plugins import is_plugin
from tuners.plan import RULES

Count = Annotated[int, Field(ge=1)]


def _setting(default: Any, description: str, **command_line: Any) -> Any:
    return Field(default=default, description=description, json_schema_extra=command_line)


class StudySettings(LogOptions):
    noun = "setting"

    log: list[Text] | Any = _setting(None, "A file, folder or glob.", metavar="PATH")
    collect: dict[str, Any] = _setting(
        {}, "For experiments without a log: make one as `raycal collect` does, from env=ID and its options."
    )
    agent: str | None = _setting(
        None, "dqn, sac, sarsa, td, sb3:PPO and the like, or file.py:train. By default, as the task needs."
    )
    params: dict[str, Any] = _setting(
        {},
        "A hyperparameter: one value, a,b,c, uniform(a,b), loguniform(a,b) or randint(a,b). "
        "With none, the agent's default space.",
        flag="param",
    )
    steps: Count | None = _setting(None, "Steps of a run: as many as the agent will have once deployed.")
    gamma: Annotated[float, Field(ge=0, lt=1)] | None = _setting(
        None, "A prediction's horizon; 0.9 if not set."
    )
    score: Literal["steps", "episodes", "rmse", "nrmse"] | None = _setting(
        None, "Control: the return's mean over steps or over episodes. Prediction: its error."
    )
    score_last: Annotated[float, Field(gt=0, le=1)] = _setting(1.0, "Score only this last share of each run.")

    model: Names = _setting(
        ["auto"],
        "The kind of calibration model; several share the runs. By default auto, which tests and chooses.",
    )
    fit_budget: Seconds = _setting(
        300.0, "auto fits the kinds that it expects to take this long in all; 5min.", metavar="TIME"
    )
    model_settings: dict[str, Any] = _setting(
        {}, "A setting of the model, such as k=5.", flag="model-setting"
    )
    bootstraps: Count = _setting(5, "Copies of the model; each leaves one block of the log out.")
    blocks: Literal["spread", "contiguous"] = _setting(
        "spread", "Whether a block is several stretches or one."
    )
    starts: Literal["random", "month", "nearest"] = _setting(
        "random", "Start runs anywhere, in the deployment's calendar month, or nearest to a sample of it."
    )
    deployment: Text | None = _setting(
        None, "For --starts: the deployment's date, or a short log of it. By default, the start of --online."
    )
    pretrain: Literal["split", "whole"] | None = _setting(
        None, "Tune the fine-tuning of an agent trained on the log's first half, or on all of it."
    )
    pretrain_params: dict[str, Any] = _setting({}, "A hyperparameter of pre-training.", flag="pretrain-param")

    search: Literal["grid", "random", "optuna", "pbt"] | None = _setting(
        None, "By default, grid for listed values and optuna for ranges."
    )
    trials: Count | None = _setting(None, "How many candidates, or members of a PBT population.")
    runs: Count = _setting(10, "The most runs per candidate and copy.")
    racing: bool = _setting(True, "Early stopping of candidates that are clearly behind. On by default.")
    reconcile: str | Callable[..., Any] = _setting(
        RULES[0], f"The ranking rule: {', '.join(RULES)} or file.py:rule."
    )
    sampler: Literal["tpe", "gp"] = _setting("tpe", "Optuna's sampler.")
    intervals: Count = _setting(5, "PBT: how many parts a run has; hyperparameters change between them.")
    time_budget: Seconds | None = _setting(
        None, "End with the best so far after this long, such as 30min.", metavar="TIME"
    )

    online: list[Text] | Any = _setting(
        None, "Validate on a Gymnasium id, file.py:make_env or, for prediction, a later log."
    )
    online_start: Text | None = _setting(None, "The first time to use of the later log.")
    online_end: Text | None = _setting(None, "The last time to use of the later log.")
    online_candidates: Literal["all", "shortlist"] = _setting("all", "Which candidates run online.")
    online_runs: Count = _setting(10, "Runs per candidate online.")

    seed: Annotated[int, Field(ge=0, lt=2**32)] = _setting(0, "The same seed gives the same result.")
    out: Path | None = _setting(None, "The folder for results; the same one again resumes.", metavar="DIR")
    cpus: Count | None = _setting(None, "How many trials run at once; by default, one per CPU.")
    address: str | None = _setting(None, "Join this running Ray cluster, and start none.")
    device: Literal["cpu", "cuda"] = _setting("cpu", "Where batched agents and neural models train.")
    checkpoints: str | None = _setting(None, "PBT on several nodes: a path or bucket that all of them share.")
    trial_timeout: Seconds | None = _setting(
        None, "Stop the study if one trial takes this long.", metavar="TIME"
    )
    dashboard: bool = _setting(True, "Serve Ray's dashboard on loopback. On by default.")
    quiet: bool = _setting(False, "Print no progress and no table.")

    @field_validator("agent", mode="before")
    @classmethod
    def _function_by_name(cls, agent: Any) -> Any:
        if not inspect.isfunction(agent):
            return agent
        if not agent.__qualname__.isidentifier():  # a lambda, or one inside another function
            raise ValueError("Define the agent's function with def, at the top level of a file or notebook.")
        module = agent.__module__
        home = module if module == "__main__" else inspect.getfile(sys.modules[module])
        return f"{home}:{agent.__name__}"

    @field_validator("log", "online", mode="before")
    @classmethod
    def _paths_as_text(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            items = [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
            return items[0] if len(items) == 1 else items
        if isinstance(value, bool | int | float | dict):
            raise ValueError(f"A log or an environment is given by its path or name, not as {value!r}.")
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator(
        "steps", "bootstraps", "trials", "runs", "intervals", "online_runs", "cpus", mode="before"
    )
    @classmethod
    def _whole_number(cls, value: Any) -> Any:
        """`1e4` is a count, and `true` is not."""
        if isinstance(value, str) and re.fullmatch(r"[\d.]+e\d", value):
            return float(value)
        return str(value) if isinstance(value, bool) else value

    @field_validator("reconcile")
    @classmethod
    def _known_rule(cls, rule: Any) -> Any:
        if isinstance(rule, str) and rule not in RULES and not is_plugin(rule):
            raise unknown("ranking rule", rule, RULES)
        return rule

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.online is None and (self.online_start or self.online_end):
            raise ValueError("--online-start and --online-end cut a later log. Name it with --online.")
        if self.pretrain_params and not self.pretrain:
            raise ValueError("--pretrain-param needs --pretrain split or --pretrain whole.")
        if self.deployment and self.starts == "random":
            raise ValueError("--deployment needs --starts month or --starts nearest.")
        return self
