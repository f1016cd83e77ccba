"""Putting a study on Ray: the cluster, the shared models, and each trial's resources."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from raycal.report.terminal import Terminal
from raycal.study.cluster.local import connect
from raycal.study.cluster.object_store import require_store_memory, share
from raycal.study.cluster.remote import has_autoscaler, require_a_node
from raycal.study.cluster.user_code import own_projects
from raycal.study.prepare.memory import GB
from raycal.study.prepare.run_config import RunConfig
from raycal.study.settings import StudySettings
from raycal.study.stages import JournalReader
from raycal.study.storage.journal import Journal
from raycal.study.trials.executor import Placement, RayExecutor
from raycal.study.trials.watchdog import HANG_SECONDS, WatchedTrial
from tuners.pbt import require_shared_storage
from tuners.plan import Execution


@contextmanager
def launch(
    study: StudySettings,
    config: RunConfig,
    shared: dict[str, Any],
    journal: Journal,
    terminal: Terminal,
    placement: Placement,
) -> Iterator[JournalReader]:
    """An executor on Ray for the length of the block, with the `shared` objects in the object store."""
    name, address, memory = journal.path.parent.resolve().name, placement.address, placement.memory
    with connect(address, study.cpus, study.dashboard) as cluster:
        require_store_memory(shared)
        with share(name, shared, [] if cluster.private else own_projects()) as store:
            if cluster.dashboard:
                token = f" (its token is in {cluster.token_file})" if cluster.token_file else ""
                terminal.say(f"Ray dashboard: {cluster.dashboard}{token}")
            patience = None if study.trial_timeout else HANG_SECONDS
            trial = WatchedTrial(store, config, study.intervals, study.device, name, patience)
            execution = Execution(
                name,
                gpus=1 if study.device == "cuda" else 0,
                memory=memory if memory > GB / 2 else 0,  # not every autoscaler knows its nodes' memory
                workers=study.cpus,
                elastic=bool(address) or has_autoscaler(),
                trial_timeout=study.trial_timeout,
            )
            if study.search == "pbt":  # before any wait for a node
                require_shared_storage(
                    placement.checkpoints, shared=placement.shared, elastic=has_autoscaler()
                )
            require_a_node(execution, terminal.say)
            yield RayExecutor(trial, journal, execution, terminal, placement)
