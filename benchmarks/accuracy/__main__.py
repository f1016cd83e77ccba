from collections.abc import Sequence
from fnmatch import fnmatch
from typing import Any

import click
import pandas as pd

import raycal
from benchmarks.accuracy import loops, tanks
from benchmarks.accuracy.arx import Arx
from benchmarks.common import SET_ASIDE, markdown
from raycal.testbeds.loops.catalogue import PLANTS
from raycal.testbeds.loops.plant import Plant

ARX, TANKS = "plain ARX", "CascadedTanks"


def simulators(
    kinds: Sequence[str], table: pd.DataFrame, options: dict[str, Any], arx: Arx
) -> dict[str, loops.Simulate]:
    fitted = {kind: raycal.fit(raycal.read_log(table, **options), kind).simulate for kind in kinds}
    return {ARX: arx.simulate} | fitted


def loop_errors(plant: Plant, kinds: Sequence[str], seed: int) -> dict[str, float]:
    table = loops.training_table(plant, seed)
    cases = loops.make_cases(plant, table, seed=seed)
    found = simulators(kinds, table, plant.log_options, loops.fit_arx(plant, table))
    errors = {kind: loops.relative_error(simulate, cases) for kind, simulate in found.items()}
    click.echo(f"{plant.name}: {', '.join(f'{k} {e:.3f}' for k, e in errors.items())}", err=True)
    return errors


def targets(errors: pd.DataFrame) -> pd.DataFrame:
    """`errors` has a row per loop and a column per kind."""
    nonlinear = errors[[PLANTS[name].nonlinear for name in errors.index]]

    def count(missed: pd.DataFrame) -> pd.Series:
        return missed.sum().astype(str) + f" of {len(missed)}"

    rows = {
        "Median (at most 0.1)": errors.median(),
        "Loops over 1.2 times ARX's plus 0.02 (none)": count(~errors.le(1.2 * errors[ARX] + 0.02, axis=0)),
        "Nonlinear loops over half of ARX's (none)": count(~nonlinear.le(nonlinear[ARX] / 2, axis=0)),
    }
    marked = errors.rename(lambda name: f"{name} (nonlinear)" if PLANTS[name].nonlinear else name)
    return pd.concat([marked, pd.DataFrame(rows).T])


@click.command()
@click.argument("kinds", nargs=-1)
@click.option("--only", multiple=True, metavar="GLOB", help=f"Only these loops, or {TANKS}.")
@click.option("--set-aside", is_flag=True, help="Also measure the set-aside loops.")
@click.option("--seed", default=0, help="Of the logs and the moves.")
def main(kinds: tuple[str, ...], only: tuple[str, ...], set_aside: bool, seed: int) -> None:
    """Measure these KINDS of model (by default auto) beside a plain ARX."""
    fitted = kinds or ["auto"]
    names = [name for name in [*PLANTS, TANKS] if any(fnmatch(name, glob) for glob in only or "*")]
    for title, aside in {"Design": False, "Set-aside": True}.items():
        plants = [PLANTS[name] for name in names if name in PLANTS and (name in SET_ASIDE) == aside]
        if plants and (set_aside or not aside):
            errors = pd.DataFrame({plant.name: loop_errors(plant, fitted, seed) for plant in plants}).T
            click.echo(f"### {title} loops, where holding the reading is 1\n\n{markdown(targets(errors))}\n")
    if TANKS in names and not tanks.PATH.exists():
        click.echo(f"Cascaded Tanks is skipped: {tanks.PATH} is absent.")
    elif TANKS in names:
        estimation, validation = tanks.tables()
        found = simulators(fitted, estimation, tanks.LOG_OPTIONS, tanks.fit_arx(estimation))
        row = {kind: tanks.rmse(simulate, validation) for kind, simulate in found.items()}
        click.echo(f"### Cascaded Tanks\n\n{markdown(pd.DataFrame([row], ['RMSE in V (at most 0.45)']))}")


if __name__ == "__main__":
    main()
