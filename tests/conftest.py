from contextlib import ExitStack
from pathlib import Path

import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of real public logs, which is not part of the project."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the public logs are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def local_ray():
    """One loopback-only Ray with two CPUs for all tests that need one. Call it to get a new one."""
    from raycal.study.cluster.local import connect

    with ExitStack() as stack:

        def restart():
            stack.close()
            stack.enter_context(connect(address=None, cpus=2, dashboard=False))

        restart()
        yield restart
