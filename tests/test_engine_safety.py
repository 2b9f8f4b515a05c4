"""Threads, fork, Ctrl-C, other instruction sets and a read-only install."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import pytest
import truth

import partita
from partita import RBM

X = truth.clustered_rows(400, 200)
FIT = """
import numpy as np, partita
X = np.random.default_rng(0).random((100, 70)) < 0.3
rbm = partita.RBM(9, n_iter=2, random_state=0).fit(X)
masses = X @ rbm.intercept_visible_
masses += np.logaddexp(0, X @ rbm.components_.T + rbm.intercept_hidden_).sum(axis=1)
assert np.allclose(rbm.free_energy(X), -masses, atol=1e-4)
print(rbm.score(X))
"""


def weights(n_jobs=2):
    return RBM(130, n_iter=3, batch_size=200, random_state=0, n_jobs=n_jobs).fit(X).components_


def run(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=True
    )


def test_thread_count_changes_nothing():
    one, many = (RBM(random_state=0, n_jobs=n, effort="fast").fit(X) for n in (1, 5))
    np.testing.assert_array_equal(one.components_, many.components_)
    np.testing.assert_array_equal(one.gibbs(X, 5), many.gibbs(X, 5))
    assert one.log_partition(n_chains=70, n_steps=50) == many.log_partition(n_chains=70, n_steps=50)
    np.testing.assert_array_equal(weights(1), weights(3))


@pytest.mark.parametrize("method", ["cd", "pcd"])
def test_more_threads_than_cores_share_an_update(method):
    rows = truth.clustered_rows(3000, 1100)
    one, *others = (
        RBM(200, method=method, n_iter=1, batch_size=70, random_state=0, n_jobs=n).fit(rows)
        for n in (1, 2, 7)
    )
    for other in others:
        np.testing.assert_array_equal(one.components_, other.components_)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_fork_threads_and_joblib():
    expected = weights()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        results = pool.map_async(weights, [2, 2]).get(60)
    with ThreadPoolExecutor(4) as pool:
        results += pool.map(weights, [2] * 8)
    fit = RBM(130, n_iter=3, batch_size=200, random_state=0).fit
    results += [m.components_ for m in joblib.Parallel(2)([joblib.delayed(fit)(X)] * 2)]
    for result in results:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("call", ["gibbs(X, 10**7)", "log_partition(n_chains=99, n_steps=10**7)"])
def test_ctrl_c_stops_hours_of_work(call):
    code = f"""
import os, threading, numpy as np, partita
rbm, X = partita.RBM.from_weights(np.ones((500, 300)), [0] * 500, [0] * 300), np.ones((999, 500))
rbm.gibbs(X)
threading.Timer(0.5, os.kill, [os.getpid(), {int(signal.SIGINT)}]).start()
rbm.{call}
"""
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=90
    )
    assert "KeyboardInterrupt" in result.stderr


def test_a_baseline_cpu_compiles_once_and_says_so(tmp_path):
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (run(FIT, **environment) for _ in range(2))
    assert first.stderr.count("compiling") == 1
    assert "compiling" not in second.stderr
    assert float(first.stdout) == pytest.approx(float(run(FIT).stdout), abs=0.05)


def test_no_writable_folder(tmp_path):
    # Root ignores permissions, so files stand where the cache folders would go.
    package = tmp_path / "partita"
    shutil.copytree(Path(partita.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    for folder in [package, *package.rglob("*/")]:
        (folder / "__pycache__").touch()
    blocked = str(package / "__pycache__")
    code = f"{FIT}\nassert partita.__file__.startswith({str(package)!r})"
    result = run(
        code, PYTHONPATH=str(tmp_path), HOME=blocked, XDG_CACHE_HOME=blocked, NUMBA_CACHE_DIR=""
    )
    assert float(result.stdout) < 0
    assert not list(tmp_path.rglob("*.nbi"))
