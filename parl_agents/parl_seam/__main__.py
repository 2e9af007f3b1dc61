"""Starts xparl's master and workers, repaired for a link that is cut and comes back.

    export XPARL_PYTHON="python -m parl_agents.parl_seam"

The `xparl` command then runs its programs through this one.
"""

import importlib
import os
import runpy
import sys
from typing import Any


def _ignore_dropped_workers(remote: Any) -> None:
    """A late message from a worker that it has given up would crash the master."""
    update_status = remote.ClusterMonitor.update_worker_status
    update_job = remote.WorkerManager.update_job

    def update_known_status(monitor: Any, status: Any, worker: str, *counts: int) -> None:
        if worker in monitor.status["workers"]:
            update_status(monitor, status, worker, *counts)

    def update_known_job(manager: Any, old_job: str, new_job: Any, worker: str) -> None:
        if worker in manager.worker_hostname:
            update_job(manager, old_job, new_job, worker)

    remote.ClusterMonitor.update_worker_status = update_known_status
    remote.WorkerManager.update_job = update_known_job


def _wait_for_the_master(remote: Any) -> None:
    """After one late answer a worker would stay in the cluster, and never free a CPU again.

    It still ends when the master's heartbeats stop.
    """
    create_jobs = remote.Worker._create_jobs

    def create_jobs_and_wait(worker: Any) -> None:
        create_jobs(worker)
        worker.request_master_socket.rcvtimeo = -1

    remote.Worker._create_jobs = create_jobs_and_wait


def main() -> None:
    del sys.argv[0]
    if not sys.argv or not sys.argv[0].endswith("remote/start.py"):
        os.execv(sys.executable, [sys.executable, *sys.argv])
    os.environ.pop("XPARL_PYTHON", None)  # Jobs need no repair, and one that fails stalls a worker.
    remote = importlib.import_module("parl.remote")
    _ignore_dropped_workers(remote)
    _wait_for_the_master(remote)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
