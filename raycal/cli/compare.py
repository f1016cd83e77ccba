"""`raycal compare`."""

from pathlib import Path
from typing import Any

import click

from raycal.cli.flags import flags
from raycal.logs.options import LogOptions
from raycal.quality.options import CompareOptions

PAGE = "report.html"


@click.command("compare", short_help="Fit several models, and measure their quality side by side.")
@click.option("--log", "source", required=True, metavar="PATH", help="A file, folder or glob.")
@click.option(
    "--out", type=Path, required=True, metavar="DIR", help="The folder for the page and its figures."
)
@flags(CompareOptions, skip=["settings"])
@flags(LogOptions)
def command(source: str, out: Path, **given: Any) -> None:
    """Fit models on four fifths of a log, measure them on the rest, and draw the results on one page."""
    reading = {name: given.pop(name) for name in LogOptions.model_fields if name in given}
    CompareOptions(**given)  # a mistake here should not wait for the log

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    from raycal.logs.read import read_log
    from raycal.quality.compare import compare
    from raycal.quality.result import check_folder
    from raycal.report.comparison import write_page

    check_folder(out, also=[PAGE])
    console = Console(stderr=True)
    columns = "{task.description:32}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Reading the log", total=1)

        def show(doing: str, share: float) -> None:
            if bar.disable and doing != bar.tasks[0].description:
                click.echo(f"{share:4.0%} {doing}", err=True)
            bar.update(task, description=doing, completed=share)

        comparison = compare(read_log(source, **reading), progress=show, **given)
        comparison.about.log = source
        comparison.save(out)
        show("Drawing the page", 1)
        write_page(comparison, out / PAGE)
    click.echo(comparison)
    for model, reason in comparison.about.skipped.items():
        click.echo(f"{model} was left out. {reason}")
    click.echo(f"\nLower is better. The page explains each measure: {out / PAGE}")
