"""Starting a private Ray that reaches nothing outside this machine, or joining a running one."""

import logging
import os
import secrets
import signal
import site
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil

from raycal.study.cluster.remote import join
from raycal.study.cluster.scratch import scratch_folder

QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
LOG_FILE_BYTES = 2**24


@dataclass(frozen=True)
class Cluster:
    dashboard: str | None = None  # its address
    token_file: Path | None = None  # holds the token that a private Ray's dashboard asks for
    private: bool = False  # started for this block alone, so it is one machine and cannot grow


@contextmanager
def connect(address: str | None, cpus: int | None, dashboard: bool = True) -> Iterator[Cluster]:
    """Ray for the length of the block. One that the caller has started already is used and left running."""
    import ray

    if ray.is_initialized():
        yield Cluster()
        return
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        if address:
            url = join(stack, address, **QUIET)
            yield Cluster(url and f"http://{url}")
        else:
            yield _start(stack, cpus, dashboard)


def _start(stack: ExitStack, cpus: int | None, dashboard: bool) -> Cluster:
    import ray
    from ray._private import ray_constants, services
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    folder = stack.enter_context(scratch_folder())
    token_file = folder / "token"
    token_file.write_text(secrets.token_hex(32))
    environment = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, this binds to loopback on every system
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN_PATH": str(token_file),  # or Ray writes a token into the user's home
        "RAY_ROTATION_MAX_BYTES": str(LOG_FILE_BYTES),  # Ray would keep 3 GB of each process's output
        "RAY_ROTATION_BACKUP_COUNT": "1",
    }
    stack.callback(AuthenticationTokenLoader.instance().reset_cache)
    stack.enter_context(patch.dict(os.environ, environment))
    os.environ.pop("RAY_AUTH_TOKEN", None)
    AuthenticationTokenLoader.instance().reset_cache()
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))

    # The dashboard's process asks cloud metadata addresses who hosts it, unless its home holds this file.
    # Only that process gets another home: workers run users' code, and keep the real one.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    home = {"HOME": str(folder), "USERPROFILE": str(folder), "PYTHONUSERBASE": site.getuserbase()}
    start_dashboard = patch.dict(os.environ, home)(services.start_api_server)

    stack.callback(_stop, folder)
    inherited = {"TMPDIR": str(folder)}  # what a killed process of Ray's leaves behind goes with the folder
    with patch.object(services, "start_api_server", start_dashboard), patch.dict(os.environ, inherited):
        context = ray.init(
            address="local", num_cpus=cpus, include_dashboard=dashboard, _temp_dir=str(folder), **QUIET
        )
    url = context.dashboard_url
    return Cluster(f"http://{url}" if url else None, token_file, private=True)


def _stop(folder: Path) -> None:
    """Shut down, and end what Ray leaves to linger, also when it was interrupted while starting."""
    import ray

    ours = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if str(folder) in " ".join(child.cmdline()):
                ours |= {child, *child.children(recursive=True)}
    try:
        ray.shutdown()
    finally:
        for process in ours:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(ours, timeout=2)
