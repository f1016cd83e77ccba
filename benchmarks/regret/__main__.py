from pathlib import Path

import click

from benchmarks.regret.measure import measure
from benchmarks.regret.suite import METHODS, cases
from benchmarks.regret.table import studies, tables


@click.command()
@click.option("--daily", is_flag=True, help="The subset for daily work, without the set-aside environments.")
@click.option("--only", multiple=True, metavar="GLOB", help="Run only these logs, such as 'sarsa-puddle-*'.")
@click.option("--method", "methods", multiple=True, type=click.Choice(list(METHODS)), help="By default, all.")
@click.option("--run/--no-run", default=True, help="With --no-run, only print the tables of what has run.")
@click.option("--out", type=click.Path(path_type=Path), default="runs/regret", help="The same one resumes.")
@click.option("--cpus", default=2)
def main(
    daily: bool, only: tuple[str, ...], methods: tuple[str, ...], run: bool, out: Path, cpus: int
) -> None:
    """Measure what the picks of raycal's default, and of other methods, lose in the true environments."""
    planned = cases(daily)
    if run:
        chosen = [case for case in planned if not only or any(map(Path(case.name).match, only))]
        measure(chosen, methods or list(METHODS), out, cpus)
    rows = studies(planned, out)
    if rows.empty or "default" not in set(rows["method"]):
        raise click.ClickException(f"{out} holds no study of the default yet.")
    rows.to_csv(out / "studies.csv", index=False)
    click.echo(tables(rows, len(planned)))


main()
