"""Each newer verb on a small and a large made-up input, in Python and on the command line.

Times are CPU seconds on one thread. The command line's include starting Python and reading files.
"""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import numpy as np
import pandas as pd
from common import duration, header, row, run_parts

from partita import RBM, BoltzmannMachine, DeepBeliefNetwork, DeepBoltzmannMachine

rng = np.random.default_rng(0)
BRIEF = {"n_iter": 2, "n_jobs": 1, "random_state": 0}


def in_python(call):
    start = time.process_time()
    call()
    return duration(time.process_time() - start)


def in_shell(line):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start, words = used(), [*line.split(), "--force", "--n-jobs", "1"]
    subprocess.run([sys.executable, "-m", "partita", *words], check=True, capture_output=True)
    return duration(used() - start)


def classes(n_rows, n_columns, n_states):
    """Noisy copies of eight rows."""
    centres = rng.integers(n_states, size=(8, n_columns))[rng.integers(8, size=n_rows)]
    return np.where(
        rng.random(centres.shape) < 0.7, rng.integers(n_states, size=centres.shape), centres
    )


def table_of(title, sizes, cases):
    """``cases(*size)`` yields each verb's name, call and command."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for _, call, _ in cases(*sizes[0]):  # Loads the kernels.
            call()
        found = [
            [(name, in_python(call), line and in_shell(line)) for name, call, line in cases(*size)]
            for size in sizes
        ]
    header(title, *(f"{' x '.join(map(str, s))}{way}" for s in sizes for way in ("", ", shell")))
    for small, large in zip(*found, strict=True):
        row(*small, *large[1:])


def sequences():
    def cases(n_rows, length):
        texts = [
            "".join(x) for x in np.array(list("ACDEFGHIKLMNPQRSTVWY"))[classes(n_rows, length, 20)]
        ]
        with open("a.fasta", "w") as file:
            file.writelines(f">s{n}\n{text}\n" for n, text in enumerate(texts))
        for model, option in (
            (RBM(100, **BRIEF), "--n-components 100"),
            (BoltzmannMachine(**BRIEF), "--model pairwise"),
        ):
            name = type(model).__name__
            yield (
                f"{name}: 2 epochs",
                lambda m=model: m.fit(texts),
                f"fit a.fasta -o m.npz --n-iter 2 {option}",
            )
            yield "`interactions`", model.interactions, "contacts m.npz -o c.csv"
            yield (
                "`mutation_effects`",
                lambda m=model: m.mutation_effects(texts[0]),
                f"mutations m.npz {texts[0]} -o c.csv",
            )

    table_of("Sequences", [(300, 20), (4000, 150)], cases)


def numbers():
    def cases(n_rows, n_columns):
        table = pd.DataFrame(
            rng.lognormal(classes(n_rows, n_columns, 3) / 2, 0.3).round(2)
        ).add_prefix("x")
        table = table.mask(rng.random(table.shape) < 0.02)
        table.to_csv("t.csv", index=False)
        table[:1000].to_csv("q.csv", index=False)
        model = RBM(64, **BRIEF)
        yield (
            "2 epochs",
            lambda: model.fit(table),
            "fit t.csv -o m.npz --n-iter 2 --n-components 64",
        )
        yield (
            "`impute` of up to 1,000 rows",
            lambda: model.impute(table[:1000]),
            "impute m.npz q.csv -o f.csv",
        )
        yield (
            "1,000 samples at T = 0.7",
            lambda: model.sample(1000, temperature=0.7),
            "sample m.npz -n 1000 --temperature 0.7 -o s.csv",
        )
        yield "`entropy`", model.entropy, ""

    table_of("Numbers", [(200, 4), (20_000, 30)], cases)


def deep():
    def cases(n_rows, n_columns):
        X = classes(n_rows, n_columns, 2).astype(np.uint8)
        np.save("x.npy", X)
        np.save("q.npy", X[:200])
        for kind, name in (DeepBoltzmannMachine, "dbm"), (DeepBeliefNetwork, "dbn"):
            model = kind(**BRIEF)
            yield (
                f"{name.upper()}: 2 epochs",
                lambda m=model: m.fit(X),
                f"fit x.npy -o m.npz --n-iter 2 --model {name}",
            )
            yield "`transform`", lambda m=model: m.transform(X), "transform m.npz x.npy -o h.npy"
            yield (
                "`score` of 200 rows, with log Z",
                lambda m=model: m.score(X[:200]),
                "score m.npz q.npy -o s.csv",
            )

    table_of("Deep, 128-128", [(200, 16), (20_000, 400)], cases)


if __name__ == "__main__":
    run_parts(__doc__, sequences, numbers, deep)
