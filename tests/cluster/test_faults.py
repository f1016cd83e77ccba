"""Faults inside a study, on the tests' shared Ray."""

import errno
import json
import os
import time
import traceback
from textwrap import dedent

import pytest
import ray

import raycal
from benchmarks.faults import require_no_loss_or_repeat, scores, trials
from raycal.study.cluster.object_store import fetch, share
from raycal.study.trials import launch, watchdog

AGENT = """
import os, pathlib, signal, time
import ray

def train(env, params, seed, steps):
    state, _ = env.reset(seed=seed)
    for step in range(steps):
        if step == 100:
            fault(params)
        state, _, terminated, truncated, _ = env.step(int(state[2] + params["gain"] * state[3] > 0))
        if terminated or truncated:
            state, _ = env.reset()

def fault(params):
"""


def study(folder, out, fault="pass", **settings):
    (folder / f"{out}.py").write_text(AGENT + "".join(f"    {line}\n" for line in dedent(fault).splitlines()))
    usual = {"agent": f"{folder}/{out}.py:train", "params": {"gain": [-1, 0.3]}, "steps": 600, "runs": 1}
    place = {"log": folder / "log.csv", "out": folder / out, "model": "knn", "bootstraps": 2, "quiet": True}
    return raycal.Study(**usual | place | settings)


def test_a_killed_worker_and_a_killed_store_cost_a_retry_and_no_score(folder, local_ray):
    # The worker that takes over has to ask the restarted store for the model.
    fault = f"""
        if params["gain"] > 0 and not os.path.exists("{folder}/fired"):
            pathlib.Path("{folder}/fired").touch()
            (store,) = ray.util.list_named_actors()
            pid = ray.get(ray.get_actor(store).__ray_call__.remote(lambda _: os.getpid()))
            os.kill(pid, signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    broken = study(folder, "broken", fault, cpus=1).run()
    assert (folder / "fired").exists()
    assert scores(broken.data) == scores(study(folder, "unbroken", cpus=1).run().data)
    require_no_loss_or_repeat(broken.out, [])


def test_an_agent_that_hangs_is_stopped_by_default(folder, local_ray, monkeypatch):
    assert watchdog.HANG_SECONDS <= 600
    monkeypatch.setattr(launch, "HANG_SECONDS", 2)
    fault = """
        while True:
            try:
                time.sleep(1000)
            except Exception:
                pass
    """
    with pytest.raises(raycal.StudyError, match=r"(?s)gain=.*Traceback.*took no step for 2 s"):
        study(folder, "hangs", fault, cpus=1).run()


def test_an_agent_that_keeps_stepping_may_take_longer_than_the_patience():
    with watchdog._watching("slow", 25, patience=1):
        for _ in range(25):
            watchdog._StepCounter.steps += 1
            time.sleep(0.1)
    with pytest.raises(watchdog._Hung) as hung, watchdog._watching("stuck", 25, patience=1):
        time.sleep(30)
    assert "time.sleep(30)" in "".join(traceback.format_tb(hung.tb))


def test_a_full_disk_leaves_the_study_resumable(folder, local_ray, monkeypatch):
    def fsync(file, real=os.fsync):
        if len(trials(folder / "out")) > 2:
            os.ftruncate(file, max(0, os.fstat(file).st_size - 10))
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(file)

    with monkeypatch.context() as full, pytest.raises(raycal.StudyError, match=r"No space.*same command"):
        full.setattr(os, "fsync", fsync)
        study(folder, "out", cpus=1).run()
    earlier = trials(folder / "out")
    assert len(earlier) == 2
    result = study(folder, "out", cpus=1).run()
    require_no_loss_or_repeat(result.out, earlier)
    assert [row["runs"] for row in json.loads((result.out / "result.json").read_text())["candidates"]] == [
        2,
        2,
    ]


@pytest.mark.parametrize("large", [{"params": {"hidden": [64, 3_000_000]}}, {"params": {}, "steps": 10**13}])
def test_a_study_too_large_for_memory_is_refused_before_anything_is_made(folder, large):
    with pytest.raises(raycal.InputError, match=r"needs at least [\d,.]+ GB .* this machine has [\d,.]+ GB"):
        study(folder, "out", agent="dqn", **large).run()
    assert not (folder / "out").exists()


def test_workers_read_the_model_in_place_and_keep_to_one_thread(folder, local_ray):
    @ray.remote(runtime_env={"env_vars": {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}})
    def look(store):
        import psutil
        from threadpoolctl import threadpool_info

        places = [array.ctypes.data for array in fetch(store, "model").arrays.values() if array.size > 100]
        maps = [m.addr.split("-") for m in psutil.Process().memory_maps(False) if "plasma" in m.path]
        in_store = [any(int(low, 16) <= place < int(high, 16) for low, high in maps) for place in places]
        return in_store, {pool["num_threads"] for pool in threadpool_info()}

    with share("test", {"model": raycal.fit(raycal.read_log(folder / "log.csv"), model="knn")}) as store:
        in_store, threads = ray.get(look.remote(store))
    assert in_store and all(in_store)
    assert threads == {1}
