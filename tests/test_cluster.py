"""A real Dask cluster on loopback gives the results of one machine, also when a worker dies."""

import os
import signal

import joblib
import numpy as np
import pytest
import truth

from partita import RBM
from partita.arrays import tasks

distributed = pytest.importorskip("distributed")


class KillOneWorker(distributed.SchedulerPlugin):
    """Kill the worker that is handed the third task."""

    def __init__(self, pids):
        self.pids, self.n_started, self.killed = pids, 0, None

    def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *args, **kwargs):
        self.n_started += finish == "processing"
        if self.n_started == 3 and self.killed is None:
            self.killed = self.scheduler.tasks[key].processing_on.address
            os.kill(self.pids[self.killed], signal.SIGKILL)


def results():
    rbm = RBM.from_weights(*truth.two_wells(), random_state=0)
    rows = np.eye(4, dtype=np.uint8)[np.random.default_rng(0).integers(4, size=(600, 3))]
    yield rbm.log_partition(n_chains=1024, n_steps=2000).value
    yield rbm.sample(300)
    yield RBM(4, random_state=0).fit(rows.reshape(600, 12)).components_


def test_same_results_with_a_worker_killed(monkeypatch):
    monkeypatch.setattr(tasks, "_TASK_COST", 0.02)
    expected = list(results())
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        killer = KillOneWorker(client.run(os.getpid))
        killer.start(cluster.scheduler)
        cluster.scheduler.add_plugin(killer)
        with joblib.parallel_config("dask"):
            found, started = zip(*((result, killer.n_started) for result in results()), strict=True)
    assert killer.killed
    assert (np.diff([3, *started]) >= 2).all()  # Annealing, sampling and tuning all ran there.
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
