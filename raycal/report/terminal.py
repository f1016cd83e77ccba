"""A study in the terminal: what it is doing, how long it will take, and what it found."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Table
from rich.text import Text

from raycal.logs.log import Log
from raycal.records import StudyResult
from raycal.report.formatting import counted, duration, interval, number, settings_text, value_text, varied

MAX_ROWS = 15
SECONDS_BETWEEN_LINES = 20  # where a bar cannot be redrawn
SECONDS_TO_ESTIMATE = 10
MAX_NOTES = 3
COLOURS = {"trusted": "green", "doubtful": "yellow", "unsupported": "red"}

Update = Callable[..., None]  # takes the share that is done, and perhaps a remark


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = 200  # a file has no edge at which to cut a table

    def say(self, text: str | Text) -> None:
        self.console.print(text, soft_wrap=True)

    @contextmanager
    def bar(self, title: str) -> Iterator[Update]:
        began, due = time.monotonic(), 0.0
        name = TextColumn("{task.description}", markup=False)
        note = TextColumn("{task.fields[remark]}", markup=False)
        columns = name, BarColumn(30), TaskProgressColumn(), note
        live = self.console.is_terminal
        with Progress(
            *columns, console=self.console, transient=True, disable=not live, refresh_per_second=2
        ) as bar:
            task = bar.add_task(title, total=1, remark="")

            def update(share: float, remark: str = "") -> None:
                nonlocal due
                if not remark and share > 0 and (elapsed := time.monotonic() - began) > SECONDS_TO_ESTIMATE:
                    remark = f"about {duration(elapsed * (1 - share) / share)} left"
                bar.update(task, completed=share, remark=remark)
                if not live and remark and share < 1 and time.monotonic() >= due:
                    due = time.monotonic() + SECONDS_BETWEEN_LINES
                    self.say(f"{title}: {share:.0%}, {remark}")

            yield update
        self.say(f"{title}: done in {duration(time.monotonic() - began)}")

    def log(self, log: Log) -> None:
        """What was read, and what reading left out or had to assume."""
        limit = f" of at most {log.time_limit:,} steps" if log.time_limit else ""
        episodes, observations = counted(log.episodes, "episode"), counted(len(log.columns), "observation")
        self.say(f"Log: {log.transitions:,} transitions in {episodes}{limit}, {observations}")
        columns, lines = len(log.reading.get("dropped_columns", ())), log.reading.get("skipped_count")
        left_out = {"column": columns, "line": lines}
        if counts := [counted(count, noun) for noun, count in left_out.items() if count]:
            self.say(f"  - Left out {' and '.join(counts)}; `raycal inspect` says which, and why.")
        for note in log.reading.get("notes", [])[:MAX_NOTES]:
            self.say(f"  - {note}")

    def summary(self, result: StudyResult) -> None:
        self.console.print(_table(result))
        if (hidden := len(result.candidates) - MAX_ROWS) > 0:
            self.say(f"{hidden} more candidates are in result.json.")
        metric = result.metric
        self.say(f"Score: {metric.meaning}. A * marks the shortlist.\n")
        if result.schedule:
            self._schedule(result)
        elif online := result.online:
            self.say(
                f"Online, in {online.where}: rank correlation {number(online.spearman, 2)}, "
                f"regret {number(online.regret, 2)}"
            )
        self.say(Text.assemble("Pick: ", (settings_text(result.best_params), "bold")))
        level = result.verdict.level
        self.say(Text.assemble("Verdict: ", (level, f"bold {COLOURS[level]}")))
        for reason in result.verdict.reasons:
            self.say(f"  - {reason}")

    def _schedule(self, result: StudyResult) -> None:
        self.say("Schedule:")
        for change in result.schedule or []:
            self.say(f"  from step {change.step:,}: {settings_text(change.params)}")
        rows = [("The schedule", result.candidates[0])]
        if fixed := result.best_fixed:
            rows.append((f"The best fixed candidate ({settings_text(fixed.params)})", fixed))
        for name, row in rows:
            online = "" if row.online_score is None else f", and {number(row.online_score)} online"
            self.say(f"{name} scores {number(row.score)} ({interval(row)}){online}.")


def _table(result: StudyResult) -> Table:
    candidates = result.candidates
    names = varied(candidates)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    online = ["online"] if result.online else []
    for header in ["rank", *names, result.metric.name, "95% interval", "runs", *online]:
        table.add_column(Text(header), justify="right", overflow="fold")
    for row in candidates[:MAX_ROWS]:
        cells = [
            f"{'* ' if row.shortlisted else ''}{row.rank}",
            *(value_text(row.params[name]) for name in names),
            f"{row.diverged} diverged" if row.diverged else number(row.score),
            interval(row),
            str(row.runs),
            *("diverged" if row.online_diverged else number(row.online_score) for _ in online),
        ]
        table.add_row(*map(Text, cells), style="bold" if row.rank == 1 else None)
    return table
