import sys
from pathlib import Path

import pytest

from benchmarks.faults import Launch, collect_log, workplace


@pytest.fixture
def folder():
    """With a small log in it."""
    with workplace() as place:
        collect_log(Path(place))
        yield Path(place)


@pytest.fixture
def launch(folder):
    """Starts `raycal tune` in the folder, and ends whatever a failed test leaves running."""
    if sys.platform != "linux":
        pytest.skip("only on Linux does Ray end with a killed driver at once")
    started = []

    def start(*arguments, **options):
        started.append(Launch(folder, *arguments, **options))
        return started[-1]

    yield start
    for study in started:
        for process in study.processes():
            process.kill()
