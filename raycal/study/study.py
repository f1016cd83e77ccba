"""`raycal.Study`. What it needs to run is imported on first use, so that `raycal tune --help` stays quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from raycal.study.settings import StudySettings

if TYPE_CHECKING:
    from raycal.study.result import Result


class Study(StudySettings):
    """What to tune, on which log, and how hard. The options of `read_log` are settings too."""

    @classmethod
    def from_file(cls, path: str | Path, **overrides: Any) -> Self:
        """The study in a YAML file. Paths in the file count from its folder."""
        from raycal.study.storage.study_file import read_study_file

        values = read_study_file(Path(path))
        for name, value in overrides.items():
            merge = isinstance(value, dict) and isinstance(values.get(name), dict)
            values[name] = values[name] | value if merge else value
        return cls(**values)

    def run(self) -> "Result":
        """Run the study, or resume it if `out` holds its beginning."""
        from raycal.study.run import run_study

        return run_study(self)
