from fnmatch import fnmatch
from pathlib import Path

import click

from benchmarks.regret.measure import measure
from benchmarks.regret.outcomes import outcomes
from benchmarks.regret.suite import METHODS, RELEASE, cases
from benchmarks.regret.table import tables

FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


@click.command()
@click.option("--only", multiple=True, metavar="GLOB", help="Run only these logs, such as 'loops-Heater-*'.")
@click.option("--method", "methods", multiple=True, type=click.Choice(list(METHODS)), help="By default, all.")
@click.option("--set-aside", is_flag=True, help="Also run and show the set-aside tasks.")
@click.option("--release", type=FOLDER, help=f"A checkout of raycal {RELEASE}, which that method needs.")
@click.option("--run/--no-run", default=True, help="With --no-run, only print the tables of what has run.")
@click.option("--out", type=FOLDER, default="runs/regret", help="The same one resumes.")
@click.option("--cpus", default=2)
def main(
    only: tuple[str, ...],
    methods: tuple[str, ...],
    set_aside: bool,
    release: Path | None,
    run: bool,
    out: Path,
    cpus: int,
) -> None:
    """Measure what the picks of raycal's default, and of other methods, lose in the true environments."""
    if (release or RELEASE in methods) and not (release and (release / "raycal" / "tune.py").is_file()):
        raise click.UsageError(f"The method {RELEASE} needs --release, the root of a checkout of it.")
    planned = [case for case in cases() if set_aside or not case.set_aside]
    chosen = [case for case in planned if any(fnmatch(case.name, glob) for glob in only or "*")]
    if not chosen:
        raise click.UsageError(f"--only matches none of: {', '.join(case.name for case in planned)}.")
    if run:
        for case in chosen:
            if missing := case.source.missing():
                click.echo(f"{case.name} is skipped: {missing} is absent.", err=True)
        for method in methods or [name for name in METHODS if release or name != RELEASE]:
            measure([case for case in chosen if not case.source.missing()], method, out, cpus, release)
    rows = outcomes(planned, out)
    if rows.empty:
        raise click.ClickException(f"{out} holds no study of the default yet, which measures the truth.")
    rows.to_csv(out / "studies.csv", index=False)
    click.echo(tables(rows, len(planned)))


if __name__ == "__main__":
    main()
