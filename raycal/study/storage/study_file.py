"""Study files: YAML whose keys are the fields of `Study`."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from raycal.errors import InputError
from raycal.plugins import is_plugin


class _Loader(yaml.SafeLoader):
    """Reads as a person would: 1e-3 is a number, `no` and 12:30 are text, and no key stands twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^({_pattern})$"), None)


def read_study_file(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"Cannot read the study file {str(path)!r}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", "it is not UTF-8 text")
        raise InputError(f"{path}{f', line {mark.line + 1}' if mark else ''}: {problem}.") from None
    if not isinstance(values, dict):
        raise InputError(
            f"{path} is not a study file, which has lines like `agent: dqn`. Give a log with --log."
        )
    # A key may be written as its flag is, and one without a value is as good as absent.
    names = {"param": "params", "model_setting": "model_settings", "pretrain_param": "pretrain_params"}
    settings: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).lower().replace("-", "_")
        if (name := names.get(name, name)) in settings:
            raise InputError(f"{path}: {name!r} is given twice.")
        settings[name] = value
    given = {name: value for name, value in settings.items() if value is not None}
    return resolve_paths(given, path.parent)


def resolve_paths(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The settings, with each relative path counted from `folder`."""

    def path(text: str) -> str:
        return os.path.normpath(folder / Path(text).expanduser())

    def code(text: str) -> str:
        source, _, name = text.rpartition(":")
        return f"{path(source)}:{name}" if is_plugin(text) and source.endswith(".py") else text

    rules: dict[str, Callable[[str], str]] = {"log": path, "out": path, "agent": code, "reconcile": code}
    rules["online"] = path if values.get("predict") else code
    if values.get("starts") == "nearest":
        rules["deployment"] = path

    def apply(rule: Callable[[str], str], value: Any) -> Any:
        if isinstance(value, list):
            return [apply(rule, item) for item in value]
        return rule(value) if isinstance(value, str) else value

    return {name: apply(rules[name], value) if name in rules else value for name, value in values.items()}


def to_yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=100)
