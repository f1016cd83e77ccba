"""`raycal report`."""

from pathlib import Path

import click


@click.command("report", short_help="Draw a study's report again, also while it runs.")
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
def command(folder: Path) -> None:
    """Draw DIR/report.html from a study's --out folder.

    An unfinished study shows its best so far. Nothing else in the folder changes.
    """
    from raycal.records import NoPick
    from raycal.report.formatting import settings_text
    from raycal.report.writing import PAGE
    from raycal.study.snapshot import redraw_report

    result = redraw_report(folder)
    if isinstance(result, NoPick):
        click.echo("Every candidate diverged." if result.ending == "diverged" else "There is no pick yet.")
    else:
        title = "Pick" if result.complete else "Best so far"
        click.echo(f"{title}: {settings_text(result.best_params)} ({result.verdict.level})")
    click.echo(f"The report is {folder / PAGE}")
