"""Redraw Coblin's Figures 5.3 and 5.11 and Jeeva's KL table for Pendulum, from simulated logs.

python examples/model_figures.py --out runs/figures              # minutes
python examples/model_figures.py --out runs/figures --paper      # at the theses' scale: hours
python examples/model_figures.py --out runs/figures coblin-5.11  # only one
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import pandas as pd
from matplotlib.figure import Figure

import raycal


def histograms(rows: pd.DataFrame, figure: Figure) -> pd.DataFrame:
    shares = rows.assign(bin=rows.groupby(["log", "model", "column"]).cumcount())
    shares = shares.pivot_table("share", ["column", "bin"], "model", sort=False)
    for axes, (column, group) in zip(figure.subplots(2, 3).flat, shares.groupby("column"), strict=True):
        axes.stairs(group["truth"], fill=True, color="lightgrey", label="truth")
        for model in group.columns.drop(["truth", "yardstick"]):
            axes.stairs(group[model], label=model)
        axes.set(title=column, xlabel="bin", ylabel="share of steps", ylim=(0, 1.5 * group["truth"].max()))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right")
    distances = shares.sub(shares.pop("truth"), axis=0).abs().groupby("column").sum().mean() / 2
    return distances.sort_values().to_frame("histogram distance")


def invalid_transitions(rows: pd.DataFrame, figure: Figure) -> pd.DataFrame:
    rows = rows[~rows["model"].isin(["truth", "yardstick"])].assign(share=100 * rows["share"])
    mean, error = (rows.pivot_table("share", "kind", "model", how, sort=False) for how in ("mean", "sem"))
    mean.plot.bar(ax=figure.subplots(), yerr=1.96 * error, rot=0, xlabel="", ylabel="% of transitions")
    return mean.T


def divergences(rows: pd.DataFrame, figure: Figure) -> pd.DataFrame:
    table = rows[rows["model"] != "truth"].pivot_table(["kl", "size"], "grid", "model", sort=False)
    table["kl"].plot.bar(ax=figure.subplots(), rot=0, xlabel="bins", ylabel="KL divergence, nats")
    return table


class Scale(NamedTuple):
    logs: int
    transitions: int  # of each log; a fifth is held out
    runs: int
    steps: int


class Experiment(NamedTuple):
    env: str
    collect: dict[str, Any]
    compare: dict[str, Any]
    quick: Scale
    paper: Scale
    table: str
    draw: Callable[[pd.DataFrame, Figure], pd.DataFrame]


EXPERIMENTS = {
    "coblin-5.3": Experiment(
        "raycal/FixedHorizonAcrobot-v0",
        {"policy": "learning", "agent": "dqn"},
        {"models": ["mlp", "gru", "knn", "laplacian-knn", "local-knn", "static"], "agent": "dqn"},
        Scale(logs=1, transitions=20_000, runs=3, steps=10_000),
        Scale(logs=3, transitions=100_000, runs=3, steps=100_000),
        "histograms",
        histograms,
    ),
    "coblin-5.11": Experiment(
        "raycal/FourRooms-v0",
        {"policy": "mixed", "trained_share": 0.05},
        {"models": ["mlp", "knn", "laplacian-knn", "local-knn"], "agent": "sac"},
        Scale(logs=1, transitions=20_000, runs=3, steps=3_000),
        Scale(logs=3, transitions=20_000, runs=3, steps=5_000),
        "invalid",
        invalid_transitions,
    ),
    "jeeva-kl": Experiment(
        "raycal/NoisyPendulum-v0",
        {"policy": "random"},
        {
            "models": ["ensemble", "dropout", "bayesian"],
            "policy": "random",
            "grids": ["1,2,1", "2,1,1", "2,2,1", "1,2,2", "2,1,2", "4,4,8"],
        },
        Scale(logs=1, transitions=10_000, runs=10, steps=1_000),
        Scale(logs=1, transitions=50_000, runs=10, steps=1_000),
        "mdps",
        divergences,
    ),
}


@click.command(help=__doc__.splitlines()[0])
@click.argument("names", nargs=-1, type=click.Choice(list(EXPERIMENTS)))
@click.option("--out", type=Path, default="runs/figures", show_default=True, help="The folder to draw in.")
@click.option("--paper", is_flag=True, help="Use the theses' numbers of logs, transitions and steps.")
def main(names: tuple[str, ...], out: Path, paper: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for name in names or EXPERIMENTS:
        experiment = EXPERIMENTS[name]
        scale = experiment.paper if paper else experiment.quick
        print(f"{name}: {experiment.env}, {scale}", flush=True)
        tables = []
        for seed in range(scale.logs):
            log = raycal.collect(experiment.env, scale.transitions, seed=seed, **experiment.collect)
            comparison = raycal.compare(
                log,
                online=experiment.env,
                runs=scale.runs,
                steps=scale.steps,
                seed=seed,
                **experiment.compare,
            )
            comparison.save(out / name / f"log-{seed}")
            tables.append(getattr(comparison, experiment.table).assign(log=seed))
        figure = Figure((11, 5.5), layout="constrained")
        table = experiment.draw(pd.concat(tables, ignore_index=True), figure)
        figure.savefig(out / f"{name}.png")
        table.to_csv(out / f"{name}.csv")
        print(table.round(4).to_string(), f"\nDrawn in {out / name}.png\n", flush=True)


if __name__ == "__main__":
    main()
