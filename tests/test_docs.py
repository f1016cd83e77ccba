"""The manual's commands and code run as written, on stand-in files and with their budgets cut."""

import re
import shlex
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest

import raycal
from raycal.cli.main import main
from raycal.logs.write import write_log
from raycal.models import kinds
from raycal.quality import compare
from raycal.study import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# Installing, testing, benchmarks and clusters are not the product's commands.
OTHER_PROGRAMS = ("make", "pip", "pytest", "python", "ray", "export", "cd", "sudo")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder, rng, rows = tmp_path_factory.mktemp("docs"), np.random.default_rng(0), 1500
    valve, flow = rng.integers(3, size=rows) * 50, 20 + np.sin(np.arange(rows) / 30)
    temp = pd.Series(np.r_[40, 0.4 * valve[:-1] + flow[:-1]]).ewm(alpha=0.3).mean()
    plant = {"time": pd.date_range("2024-03-08", periods=rows, freq="5min"), "Temp [C]": temp, "Flow": flow}
    plant |= {
        "SP": 40 + np.arange(rows) // 200 % 2,
        "Level": 1.5 + flow / 99,
        "Pump": rng.integers(2, size=rows),
    }
    plant |= {"Valve": valve, "PIT300": temp / 9 + flow, "Temperatur Sensor 1 [ °C]": temp - flow}
    for name in ("plant", "solar_thermal/2017/07"):
        (folder / name).mkdir(parents=True)
        pd.DataFrame(plant).to_csv(folder / name / "log.csv", index=False)
    write_log(raycal.collect("Acrobot-v1", 1500, "random"), folder / "acrobot.csv")
    (folder / "my_plant.py").write_text(
        "import gymnasium\ndef make_env(): return gymnasium.make('Pendulum-v1')"
    )
    return folder


@pytest.fixture
def small_budgets(monkeypatch):
    run_study, run_comparison, collect = run.run_study, compare.compare, raycal.collect
    tiny = {"trials": 2, "runs": 1, "bootstraps": 2, "steps": 510, "online_runs": 1, "model": ["knn"]}

    def small_comparison(log, **options):
        return run_comparison(log, **options | {"steps": 100, "models": options.get("models", ["replay"])})

    def small_fit(log, model="knn", **settings):
        return fit(log, model, **settings | {name: 1 for name in ("epochs", "updates") if name in settings})

    fit = kinds.fit
    monkeypatch.setattr(run, "run_study", lambda study: run_study(study.model_copy(update=tiny)))
    monkeypatch.setattr(compare, "compare", small_comparison)
    monkeypatch.setattr("raycal.models.kinds.fit", small_fit)
    monkeypatch.setattr(
        "raycal.testbeds.collect.collect",
        lambda env, steps=0, *more, **options: collect(env, 1000, *more, **options),
    )


def names_in_prose(page, request):
    """What a page's code takes as given."""
    if page.name == "logs.md":
        shutil.copytree(request.getfixturevalue("data") / "minari", ".minari/datasets")
        s, a, r, done = np.arange(20.0).reshape(10, 2), np.arange(10) % 2, np.ones(10), np.arange(10) == 9
        return {"numpy": np, "s": s, "a": a, "r": r, "done": done, "cut": np.zeros(10, bool)}
    if page.name in ("agents.md", "results.md"):
        agent = {"agent": "sb3:PPO", "params": {"n_steps": [1024, 2048]}} if page.name == "results.md" else {}
        raycal.Study(collect={"env": "CartPole-v1"}, out="runs/a", **agent).run()
        return {"plant_env": gymnasium.make("CartPole-v1")}
    if page.name == "testbeds.md":
        Path("acrobot.csv").unlink()
    return {}


@pytest.mark.usefixtures("local_ray", "small_budgets")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_a_pages_examples_run(page, stand_ins, tmp_path, monkeypatch, request):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "here"))
    monkeypatch.setenv("HOME", str(Path.cwd()))
    names = {"raycal": raycal} | names_in_prose(page, request)
    for language, code in BLOCK.findall(page.read_text()):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        elif language == "yaml" and code.startswith("log:"):
            Path("study.yaml").write_text(code)
            main(["tune", "study.yaml"])
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True) or ["cd"]
                assert program in ("raycal", *OTHER_PROGRAMS)
                if program == "raycal" and "--address" not in arguments:
                    main(arguments)


@pytest.mark.parametrize("page", ["architecture.md", "theses.md"])
def test_the_source_files_that_a_page_names_exist(page):
    sources = [f"/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("[rt]*/**/*.py")]
    named = set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text()))
    to_be_written = {"raycal/models/linear.py", "raycal/agents/abc.py"}
    missing = {name for name in named if not any(source.endswith(f"/{name}") for source in sources)}
    assert named and missing <= to_be_written


@pytest.mark.parametrize("page", [*PAGES, *ROOT.glob("[ce]*/README.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
