"""Studies under faults, on a simulated CartPole log. Linux only; any broken promise is an AssertionError.

python benchmarks/faults.py kills    # twenty kill -9s over the four searches
python benchmarks/faults.py large    # 2,000 trials: the driver's memory, Ray's logs, the study's folder
python benchmarks/faults.py disk     # a disk that fills up; needs root, to mount a small one
"""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil

SMALL = ["--agent", "sarsa", "--steps", "1200", "--model", "knn", "--bootstraps", "2", "--no-dashboard"]
RANGES = ["--param", "lr=uniform(0.02,0.6)", "--param", "epsilon=uniform(0,0.2)"]
SEARCHES = {
    "grid": ["--param", "lr=0.03,0.1,0.2,0.3,0.6", "--param", "epsilon=0.01,0.05,0.1"],
    "random": [*RANGES, "--trials", "15"],
    "optuna": [*RANGES, "--trials", "15"],
    "pbt": [*RANGES, "--trials", "4", "--intervals", "4", "--steps", "2400"],
}


class Launch:
    """`raycal tune` in a session of its own, with its own home and temporary folder below `folder`."""

    def __init__(self, folder: Path, out: str, flags: Sequence[str], within: Sequence[str] = ()) -> None:
        self.out, self.output = folder / out, folder / f"{Path(out).name}.txt"
        self.home, self.temporary = folder / "home", folder / "t"
        for made in (self.home, self.temporary):
            made.mkdir(exist_ok=True)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= {"HOME": str(self.home), "TMPDIR": str(self.temporary)}
        command = [*within, sys.executable, "-m", "raycal.tune", "--log", "log.csv", "--out", out, *flags]
        with self.output.open("w") as file:
            self.process = subprocess.Popen(
                command, cwd=folder, env=environment, stdout=file, stderr=file, start_new_session=True
            )

    def wait_until(self, condition: Callable[[], Any], seconds: float = 600) -> None:
        """Or until the study has ended."""
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and not condition():
            assert time.monotonic() < deadline, self.output.read_text()
            time.sleep(0.01)

    def finish(self) -> dict[str, Any]:
        assert self.process.wait(600) == 0, self.output.read_text()
        return json.loads((self.out / "result.json").read_text())

    def kill(self) -> None:
        """Only the driver, as `kill -9` does. Ray follows, its two idle agents only a minute later."""
        self.process.kill()
        self.process.wait()
        self.require_gone(30, but="Agent")

    def require_gone(self, seconds: float, but: str | None = None) -> None:
        deadline = time.monotonic() + seconds
        while left := [name for name in self.processes().values() if not (but and name.endswith(but))]:
            assert time.monotonic() < deadline, left
            time.sleep(0.1)

    def processes(self) -> dict[psutil.Process, str]:
        found = {}
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found[process] = process.name()
        return found


def workplace() -> TemporaryDirectory:
    """With a path short enough for Ray's sockets, so that Ray's files stay inside it."""
    return TemporaryDirectory(dir="/tmp")


def collect_log(folder: Path) -> None:
    import raycal
    from raycal.logs.write import write_log

    write_log(raycal.collect("CartPole-v1", steps=3000, policy="random", seed=0), folder / "log.csv")


def trials(out: Path) -> list[bytes]:
    """The journal's whole lines."""
    path = out / "journal.jsonl"
    return path.read_bytes().split(b"\n")[:-1] if path.exists() else []


def require_no_loss_or_repeat(out: Path, earlier: list[bytes]) -> None:
    now = trials(out)
    assert now[: len(earlier)] == earlier, "A finished trial was lost."
    runs = [run for line in now for run in json.loads(line)]
    made = Counter(json.dumps([run[key] for key in ("candidate", "stage", "copy", "seed")]) for run in runs)
    assert max(made.values(), default=1) == 1, f"Made twice: {made.most_common(1)}"


def scores(result: dict[str, Any]) -> list[Any]:
    return [[row[key] for key in ("params", "score", "low", "high", "runs")] for row in result["candidates"]]


def kills(folder: Path) -> None:
    """Per search, one kill while it starts, three among its trials, and one as it writes its results."""
    chance, killed = random.Random(0), []
    for search, space in SEARCHES.items():
        flags, began = [*SMALL, "--search", search, *space], time.monotonic()
        unbroken = Launch(folder, f"{search}-unbroken", flags)
        unbroken.wait_until(lambda: trials(unbroken.out))  # noqa: B023
        start_up = time.monotonic() - began
        expected, total = unbroken.finish(), len(trials(unbroken.out))

        earlier, moments = [], []
        for turn, after in enumerate([0, *sorted(chance.sample(range(1, total - 4), 3)), None]):
            study = Launch(folder, search, flags)
            if after is None:
                study.wait_until((study.out / "runs.csv").exists)
            else:
                study.wait_until(lambda: len(trials(study.out)) >= min(after, len(earlier) + total // 4))  # noqa: B023
                time.sleep(chance.uniform(0, 0.1 if turn else start_up))
            assert study.process.poll() is None, study.output.read_text()
            study.kill()
            killed.append(study)
            require_no_loss_or_repeat(study.out, earlier)
            earlier = trials(study.out)
            moments.append(len(earlier))
        study = Launch(folder, search, flags)
        same = scores(study.finish()) == scores(expected)
        require_no_loss_or_repeat(study.out, earlier)
        left = [path.name for path in (*study.temporary.iterdir(), *study.out.rglob("*.partial"))]
        print(f"{search}: killed after {moments} of about {total} trials; same scores: {same}; left: {left}")
        assert same
    for study in killed:
        study.require_gone(120)
    print(f"{len(killed)} kills left no process behind")


def large(folder: Path) -> None:
    flags = [*SMALL, "--steps", "600", "--search", "random", *RANGES, "--trials", "2000", "--runs", "1"]
    study, began = Launch(folder, "large", [*flags, "--dashboard"]), time.monotonic()
    print("trials  seconds  driver MB  Ray MB  Ray files  folder MB")
    for count in (100, 500, 1000, 1500, 1990):
        while len(trials(study.out)) < count:
            assert study.process.poll() is None, study.output.read_text()
            time.sleep(0.5)
        driver = psutil.Process(study.process.pid).memory_info().rss / 1e6
        (size, files), (out, _) = _usage(study.temporary), _usage(study.out)
        print(
            f"{count:6}  {time.monotonic() - began:7.0f}  {driver:9.0f}  {size:6.1f}  {files:9}  {out:9.1f}"
        )
    peak = os.wait4(study.process.pid, 0)[2].ru_maxrss / 1e3
    assert len(study.finish()["candidates"]) == len(trials(study.out)) == 2000
    print(f"In the end: {time.monotonic() - began:.0f} s, a peak of {peak:.0f} MB,", end=" ")
    print(f"{_usage(study.out)[0]:.1f} MB in the folder, left: {list(study.temporary.rglob('*'))}")


def disk(folder: Path) -> None:
    """One disk holds the study's folder and Ray's files. It fills up three times, and is then cleared."""
    flags, small = [*SMALL, *SEARCHES["grid"]], folder / "small"
    expected, filler, earlier = Launch(folder, "unbroken", flags).finish(), small / "filler", []
    small.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", small], check=True)
    try:
        (small / "t").mkdir()
        shutil.rmtree(folder / "t")
        (folder / "t").symlink_to(small / "t")
        moments: dict[str, Callable[[], Any]] = {
            "at the start": lambda: True,
            "among the trials": lambda: len(trials(small / "out")) >= 5,
            "among the results": (small / "out/runs.csv").exists,
        }
        for moment, has_come in moments.items():
            study = Launch(folder, "small/out", flags)
            study.wait_until(has_come)
            with suppress(OSError):
                filler.write_bytes(bytes(2**26))
            status, said = study.process.wait(600), study.output.read_text()
            filler.unlink()
            require_no_loss_or_repeat(study.out, earlier)
            earlier = trials(study.out)
            print(f"Full {moment}: exit {status} after {len(earlier)} trials. {said.splitlines()[-1]}")
            assert "No space left" in said and "Traceback" not in said, said
        assert scores(Launch(folder, "small/out", flags).finish()) == scores(expected)
        print("Cleared: the same scores as an unbroken study")
    finally:
        subprocess.run(["umount", "--lazy", small], check=True)


def _usage(folder: Path) -> tuple[float, int]:
    """Megabytes and files."""
    sizes = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                sizes.append(Path(parent, name).lstat().st_size)
    return sum(sizes) / 1e6, len(sizes)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (kills, large, disk)}
    if len(sys.argv) != 2 or sys.argv[1] not in checks:
        sys.exit(__doc__)
    with workplace() as place:
        collect_log(Path(place))
        checks[sys.argv[1]](Path(place))
