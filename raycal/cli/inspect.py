"""`raycal inspect`: how a log was read."""

import json
from datetime import timedelta
from typing import Any

import click

from raycal.cli.flags import flags
from raycal.logs.options import LogOptions

BARS = " ▁▂▃▄▅▆▇█"
SHOWN = 10  # skipped lines


@click.command("inspect")
@click.argument("log", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@flags(LogOptions)
def command(log: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Show how a log is read: its columns, episodes and gaps, and what is dropped.

    LOG is a file, a folder or a glob.
    """
    from raycal.logs.read import read_log
    from raycal.logs.summary import summarise

    summary = summarise(read_log(list(log), **options))
    if as_json:
        click.echo(json.dumps(summary, indent=2, allow_nan=False))
        return
    sections = {
        "Log": _overview(summary),
        "Columns": _columns(summary),
        "Action coverage": _coverage(summary),
        "Longest gaps": [
            [f"after {g['after']}", _duration(g["seconds"])] for g in summary["longest_gaps"][:5]
        ],
        "Dropped columns": [list(item) for item in summary["dropped_columns"].items()],
        f"Skipped lines: {summary['skipped_count']:,}": [
            [f"{line['file']}:{line['line']}", line["reason"]] for line in summary["skipped_lines"][:SHOWN]
        ],
        "Notes": [[note] for note in summary["notes"]],
    }
    click.echo("\n\n".join(_section(title, rows) for title, rows in sections.items() if rows))


def _section(title: str, rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n  ".join([click.style(title, bold=True), *lines])


def _duration(seconds: float) -> str:
    return f"{seconds:g} s" if seconds < 3600 else str(timedelta(seconds=round(seconds)))


def _span(limits: list[float]) -> str:
    return f"{limits[0]:.6g} to {limits[1]:.6g}"


def _overview(summary: dict[str, Any]) -> list[list[str]]:
    episodes = f"{summary['episodes']:,}"
    if summary["continuing"]:
        episodes += f" (a continuing log; gaps: {summary['gaps']:,})"
    else:
        episodes += f" ({summary['terminated']:,} terminated; time limit {summary['time_limit']:,} steps)"
    if summary["target"]:
        task = f"predict {summary['target']}"
    elif summary["reward"]:
        task = f"control; rewards of {_span(summary['reward_range'])} from {summary['reward']}"
    else:
        needed = "--reward" if summary["actions"] else "--predict, or --action and --reward"
        task = f"none yet: give {needed}"
    rows = {
        "Rows": f"{summary['rows']:,}" + (f" in {summary['files']:,} files" if summary["files"] > 1 else ""),
        "Transitions": f"{summary['transitions']:,}",
        "Episodes": episodes,
        "Time": summary["start"] and f"{summary['start']} to {summary['end']}",
        "Period": summary["period_s"] and _duration(summary["period_s"]),
        "Task": task,
        "Loops": "; ".join(f"{name} follows {setpoint}" for name, setpoint in summary["loops"].items()),
    }
    return [[name, value] for name, value in rows.items() if value]


def _columns(summary: dict[str, Any]) -> list[list[str]]:
    ranges = summary["ranges"] | summary["action_ranges"]
    return [
        [name, role, _span(ranges[name]) if name in ranges else ""] for name, role in summary["roles"].items()
    ]


def _coverage(summary: dict[str, Any]) -> list[list[str]]:
    rows = []
    for entry in summary["action_coverage"]:
        if "choice" in entry:
            share = entry["count"] / summary["transitions"]
            rows.append([entry["choice"], f"{entry['count']:,}", f"{share:.1%}"])
        else:
            bars = "".join(BARS[-(-8 * count // max(entry["counts"]))] for count in entry["counts"])
            rows.append([entry["action"], _span(entry["range"]), f"|{bars}|"])
    return rows
