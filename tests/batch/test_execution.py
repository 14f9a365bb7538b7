"""Batch execution in worker processes and on a local Dask cluster, including worker deaths."""

import multiprocessing
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from burstsharp import InputError, resolve_batch, super_resolve
from burstsharp.batch.local import WORKER_DIED_MESSAGE, run_in_processes

FAST_OPTIONS = {"method": "average", "psf": 0.4}


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


def test_dead_process_fails_only_its_own_job():
    jobs = [partial(pow, 2), os._exit, partial(pow, 3), partial(pow, 4)]
    assert dict(run_in_processes(jobs, 2, thread_count=1)) == {0: 2, 1: WORKER_DIED_MESSAGE, 2: 3, 3: 4}
    assert not multiprocessing.active_children()


def test_cluster_retries_the_jobs_of_a_killed_worker(tmp_path, add_burst, monkeypatch):
    distributed = pytest.importorskip("distributed")
    names = [f"{index}" for index in range(6)]
    for name in names:
        add_burst(f"in/{name}")
    (tmp_path / "in" / "bad.mp4").write_bytes(b"truncated")
    killed_tasks = []

    def kill_busiest_worker(stage, fraction):
        if fraction and not killed_tasks:
            busiest_worker = max(
                cluster.scheduler.workers.values(), key=lambda worker: len(worker.processing)
            )
            killed_tasks.extend(busiest_worker.processing)
            cluster.workers[busiest_worker.name].process.process._process.kill()

    cluster_options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    cluster_options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **cluster_options) as cluster:
        monkeypatch.chdir(tmp_path)  # The workers keep their working directory.
        address = cluster.scheduler_address
        outcomes = resolve_batch("in", "out", scheduler=address, progress=kill_busiest_worker, **FAST_OPTIONS)
    assert killed_tasks
    assert {outcome.name: outcome.status for outcome in outcomes} == {"bad": "failed"} | dict.fromkeys(
        names, "done"
    )
    assert list_files(Path("out")) == [".burstsharp.jsonl", *(f"{name}-x2.png" for name in names)]
    super_resolve("in/0", **FAST_OPTIONS).save("expected.png")
    for image_path in Path("out").glob("*.png"):
        assert np.array_equal(Image.open(image_path), Image.open("expected.png"))


def test_scheduler_requires_the_cluster_extra(tmp_path, add_burst, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r"burstsharp\[cluster\]"):
        resolve_batch(add_burst("in/a").parent, tmp_path / "out", scheduler="unused", **FAST_OPTIONS)
    assert not (tmp_path / "out").exists()


def test_existing_report_fails_the_burst_before_its_job_starts(tmp_path, add_burst, monkeypatch):
    monkeypatch.delattr("burstsharp.batch.run.run_in_processes")
    (tmp_path / "a-x2.json").write_text("earlier")
    [outcome] = resolve_batch(add_burst("in/a").parent, tmp_path, reports=["json"], **FAST_OPTIONS)
    assert (outcome.status, "a-x2.json" in outcome.reason) == ("failed", True)
