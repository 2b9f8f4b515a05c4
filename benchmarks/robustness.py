"""Kills at random moments, memory on large data, and scaling on a local cluster."""

import contextlib
import pickle
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import scipy.sparse
from common import data_dir, density, header, row, run_parts, timed

import partita
from partita import RBM
from partita.arrays import tasks

SIZE_COLUMNS = "Input", "One epoch", "log Z", "Score all rows", "Peak allocated"

# The command line, but saving so often that kills also land inside a write.
EAGER_CLI = """
from partita.cli import main
from partita.storage import checkpoint
checkpoint._SECONDS_BETWEEN, checkpoint._MOST_TIME_SHARE = 0, 0.3
print(flush=True)
main()
"""


def kills(n_kills=50):
    rng, n_killed, n_runs, n_equal = np.random.default_rng(0), 0, 0, 0
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), density("plants")["train"][:1000]
        np.save(folder / "rows.npy", rows)
        expected = RBM(random_state=0, effort="fast").fit(rows).components_
        while n_killed < n_kills:
            output, options = folder / f"{n_runs}.npz", ["--random-state", "0", "--effort", "fast"]
            command = [sys.executable, "-c", EAGER_CLI, "fit", folder / "rows.npy", "-o", output]
            while True:
                with subprocess.Popen(
                    [*command, *options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                ) as process:
                    process.stdout.readline()  # The imports are over.
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        assert (
                            process.wait(rng.uniform(0.1, 2.5) if n_killed < n_kills else None) == 0
                        )
                        break
                    process.kill()
                n_killed += 1
                options = ["--resume"] if any(folder.glob(f"{output.name}*")) else options
            n_runs += 1
            n_equal += np.array_equal(partita.load(output).components_, expected)
    header("SIGKILLs", "Self-tuned runs", "Runs with the unbroken run's weights")
    row(n_killed, n_runs, n_equal)


def measure(title, X, **params):
    tracemalloc.start()
    rbm, fitting = timed(RBM(n_iter=1, random_state=0, **params).fit, X)
    settling = timed(rbm.log_partition)[1]
    scoring = timed(rbm.score, X)[1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    row(title, *(f"{s:.1f} s" for s in (fitting, settling, scoring)), f"{peak / 1e6:,.0f} MB")


def large():
    header(*SIZE_COLUMNS)
    mnist = density("binarized_mnist")["train"]
    RBM(500, n_iter=1).fit(mnist[:500]).score(mnist[:500])  # Load the kernels.
    with tempfile.TemporaryDirectory() as folder:
        for copies, n_hidden in ((1, 500), (10, 500), (200, 20)):
            path, shape = Path(folder) / "rows.npy", (copies * len(mnist), 784)
            np.lib.format.open_memmap(path, "w+", np.uint8, shape).reshape(copies, -1, 784)[:] = (
                mnist
            )
            measure(
                f"{shape[0]:,} x 784 on disk, {n_hidden} hidden",
                np.load(path, mmap_mode="r"),
                n_components=n_hidden,
            )


def sparse():
    header(*SIZE_COLUMNS)
    rows = scipy.sparse.random_array((100_000, 100_000), density=5e-4, rng=0, format="csr") > 0
    measure("Sparse 100,000 x 100,000, 256 hidden", rows, n_components=256)


def cluster():
    from distributed import Client, LocalCluster

    rbm, sizes = partita.load(data_dir() / "models/mnistvh_CD25.mat", n_jobs=1), []
    run_all = tasks.run_all

    def measured(function, calls):
        sizes.append(len(pickle.dumps(calls[0])))
        return run_all(function, calls)

    def anneal():
        return rbm.log_partition(n_chains=1024, n_steps=3000).value

    tasks.run_all = measured
    header("AIS, 1,024 chains x 3,000 steps", "log Z", "Time", "Sent a task")
    value, seconds = timed(anneal)
    row("No cluster, one thread", f"{value:.6f}", f"{seconds:.1f} s", "")
    for n_workers in (1, 2):
        local = LocalCluster(
            n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
        with local, Client(local) as client, joblib.parallel_config("dask"):
            client.run(lambda: RBM(2, n_iter=1).fit([[0, 1]]).n_iter_)  # Load the kernels.
            value, seconds = timed(anneal)
        row(
            f"{n_workers} worker(s)",
            f"{value:.6f}",
            f"{seconds:.1f} s",
            f"{sizes[-1] / 1e6:.1f} MB",
        )


if __name__ == "__main__":
    run_parts(__doc__, kills, large, sparse, cluster)
