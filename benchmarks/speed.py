"""Time Partita's public interface beside scikit-learn, rbms, thrml and a hand-tuned torch loop.

PARTITA_DATA names the folder of data sets. `make benchmark` installs the peers and runs this.
"""

import argparse
import itertools
import os
import platform
import re
import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path

from common import data_dir, duration, header, row, seconds, side_by_side

LIBRARIES = "scikit-learn", "rbms", "thrml"
COLUMNS = (*LIBRARIES, "Hand-tuned torch", "Partita")
BATCH, AIS_STEPS, RUN_LENGTH = 128, 14_500, 100

FIRST_USE = """
import time
import numpy as np
from partita import RBM
X = np.random.default_rng(0).random((256, 100)) < 0.3
times = []
for _ in range(2):
    start = time.perf_counter()
    for n_hidden in (64, 256):  # The larger one reads 16-bit weights.
        rbm = RBM(n_hidden, n_iter=1, random_state=0).fit(X)
        rbm.gibbs(X)
        rbm.log_partition(n_chains=16, n_steps=10)
    RBM(8, n_iter=1, random_state=0).fit(X).score(X)
    times.append(time.perf_counter() - start)
print(times[0] - times[1])
"""
ADDED_MEMORY = """
import resource, sys
import numpy as np
from partita import RBM
def peak():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
RBM(256, n_iter=1, random_state=0).fit(np.eye(100, dtype=np.uint8))
X = np.load(sys.argv[1])["train"][: int(sys.argv[2])]
before = peak()
RBM(500, n_iter=1, random_state=0).fit(X)
print((peak() - before) / 1e6)
"""
SMALL_MODEL = """
import sys
import numpy as np
from partita import RBM
X = np.random.default_rng(0).random((500, 30)) < 0.3
RBM(10, n_iter=2).fit(X).save(sys.argv[1])
np.savetxt(sys.argv[2], X, "%d", ",")
"""


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def overheads(data, quick):
    """Run before anything large is imported: a child inherits its parent's peak memory."""
    with tempfile.TemporaryDirectory() as fresh:
        cache = {} if quick else {"NUMBA_CACHE_DIR": fresh}
        compiling = float(python("-c", FIRST_USE, **cache))
        mnist, n_rows = data / "density/binarized_mnist.npz", 2000 if quick else 50_000
        memory = float(python("-c", ADDED_MEMORY, mnist, n_rows, **cache))
    with tempfile.TemporaryDirectory() as name:
        model, rows, picture = (Path(name) / file for file in ("m.npz", "x.csv", "demo.png"))
        python("-c", SMALL_MODEL, model, rows)
        commands = ["score", model, rows], ["demo", "-o", picture, "--force"]
        scoring, demo = (
            seconds(partial(python, "-m", "partita", *command), 0 if quick else 8)
            for command in commands
        )
    helping = seconds(lambda: python("-m", "partita", "--help"), 0 if quick else 1)
    return [
        (f"Peak memory added by a 500-unit fit of {n_rows:,} uint8 MNIST rows", f"{memory:.0f} MB"),
        ("`partita --help`", duration(helping)),
        ("`partita score`, 30 x 10 on 500 rows of CSV", duration(scoring)),
        ("`partita demo`", duration(demo)),
        ("First-use compilation: fit, gibbs, AIS and exact log Z", duration(compiling)),
    ]


def contests(data, quick):
    """Yield each kind of work, with each column's call and the factor that scales its time."""
    import numpy as np
    import peers

    import partita
    from partita.data.files import read

    def model(parameters, **params):
        return partita.RBM.from_weights(*parameters, random_state=0, **params)

    def update(parameters, batches, k, **params):
        fixed = {"method": "pcd", "optimizer": "adam", "centered": True, "n_chains": BATCH}
        rbm = model(parameters, k=k, batch_size=BATCH, learning_rate=1e-5, **fixed, **params)
        feed = itertools.cycle(batches)
        return lambda: rbm.partial_fit(next(feed))

    def sweeps(n_steps):
        rbm, state = model(trained), [chains]

        def run():
            state[0] = rbm.gibbs(state[0], n_steps)

        return run

    def parameters_of(rbm):
        arrays = rbm.components_.T, rbm.intercept_visible_, rbm.intercept_hidden_
        return [np.array(array, np.float32, order="C") for array in arrays]

    def batched(rows):
        return np.random.default_rng(0).permutation(rows)[: 64 * BATCH].reshape(64, BATCH, -1)

    trained = parameters_of(partita.load(data / "models/mnistvh_CD25.mat"))
    batches = batched(np.load(data / "density/binarized_mnist.npz")["train"])
    for k, n_batches in ((1, len(batches)), (1, 1), (10, len(batches))):
        calls = [
            peers.sklearn_update(trained, batches) if k == 1 else None,
            peers.rbms_update(trained, batches, k),
            None,
            peers.torch_update(trained, batches, k),
            update(trained, batches.reshape(-1, n_batches * BATCH, 784), k),
        ]
        title = f"Update, k={k}, {BATCH} rows and chains, {n_batches} a call"
        yield title, calls, [1] * 4 + [1 / n_batches]

    chains = batches.reshape(-1, 784)[:1024]
    others = peers.sklearn_sweeps, peers.rbms_sweeps, peers.thrml_sweeps, peers.torch_sweeps
    for theirs, ours in ((10, RUN_LENGTH), (1, 1)):
        # Building thrml's graph of 392,000 edges takes too long for a quick check.
        wanted = (None if quick and peer is peers.thrml_sweeps else peer for peer in others)
        calls = [*(peer and peer(trained, chains, theirs) for peer in wanted), sweeps(ours)]
        yield f"Sweep of 1,024 chains, {ours} a call", calls, [1 / theirs] * 4 + [1 / ours]

    theirs, ours = (20, 100) if quick else (290, AIS_STEPS)
    calls = [
        None,
        peers.rbms_ais(trained, 100, theirs),
        None,
        peers.torch_ais(trained, 100, theirs),
        lambda: model(trained).log_partition(n_chains=100, n_steps=ours),
    ]
    title = f"AIS, 100 chains x {AIS_STEPS:,} steps (peers: scaled from {theirs})"
    yield title, calls, [AIS_STEPS / theirs] * 4 + [AIS_STEPS / ours]

    n_hidden = 12 if quick else 18
    small = [trained[0][:, :n_hidden].copy(), trained[1], trained[2][:n_hidden]]
    for block, note in ((1 << n_hidden, ""), (1024, ", rbms fed 1,024 states at a time")):
        fresh = [model(small) for _ in range(2 if quick else 1000)]  # A model keeps its log Z.
        calls = [None, peers.rbms_exact(small, block), None, peers.torch_exact(small)]
        calls.append(lambda fresh=fresh: fresh.pop().log_partition("exact"))
        yield f"Exact log Z, 784 x {n_hidden}{note}", calls, [1] * 5

    alignment = read(data / "files/WW_domain_MSA.fasta", identity=None).X.dropna()
    start = partita.RBM(100, n_iter=1, random_state=0).fit(alignment[:: 20 if quick else 1])
    weights, b, c = parameters_of(start)
    batches = batched(np.column_stack([column.cat.codes for _, column in alignment.items()]))
    potts = {"visible": "categorical", "n_states": 21}
    calls = [
        None,
        peers.rbms_update([weights.reshape(31, 21, -1), b.reshape(31, 21), c], batches, 10),
        None,
        peers.torch_update(
            [weights, b, c], np.eye(21)[batches].reshape(64, BATCH, -1), 10, **potts
        ),
        update([weights, b, c], [np.concatenate(batches)], 10, **potts),
    ]
    yield "Potts update, WW domain, 31 x 21 x 100, k=10", calls, [1] * 4 + [1 / len(batches)]


def hardware():
    import joblib

    cpuinfo = Path("/proc/cpuinfo")
    name = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    packages = ", ".join(f"{each} {version(each)}" for each in (*LIBRARIES, "torch", "numba"))
    return f"{name[1] if name else platform.machine()}, {joblib.cpu_count()} cores; {packages}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that everything runs")
    quick = parser.parse_args().quick
    data = data_dir()

    costs = overheads(data, quick)
    if quick:
        print("A quick check: these figures mean nothing.\n")
    header("Work", *COLUMNS, "Against the fastest library", "Against hand-tuned torch")
    for title, calls, factors in contests(data, quick):
        medians = side_by_side(calls, *((0, 1) if quick else (0.2, 7)))
        times = [each and each * factor for each, factor in zip(medians, factors, strict=True)]
        *libraries, by_hand, ours = times
        rivals = min(filter(None, libraries)), by_hand
        ratios = [f"{rival / ours:.1f}x" if rival else "" for rival in rivals]
        row(title, *map(duration, times), *ratios)
    header("Overhead", "Partita")
    for cells in costs:
        row(*cells)
    print(f"\nMedians; 784 x 500 trained weights in float32 unless stated. {hardware()}")
    print("Updates: Partita is centred with Adam, rbms centred with SGD, the others plain SGD.")


if __name__ == "__main__":
    main()
