"""What the benchmarks share: the data, clocks, tables and named parts."""

import argparse
import os
import statistics
import time
from pathlib import Path

for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # They may pin BLAS to older kernels.
    os.environ.pop(name, None)

import numpy as np  # noqa: E402


def data_dir():
    if "PARTITA_DATA" not in os.environ:
        raise SystemExit("Set PARTITA_DATA to the folder of data sets.")
    return Path(os.environ["PARTITA_DATA"])


def density(name):
    return np.load(data_dir() / "density" / f"{name}.npz")


def timed(call, *arguments, **options):
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def seconds(call, budget):
    """The median time of a call, after one to warm up."""
    time.sleep(min(budget, 0.2))  # The previous library's idle threads spin for a while.
    call()
    times, end = [], time.perf_counter() + budget
    while not times or time.perf_counter() < end:
        times.append(timed(call)[1])
    return statistics.median(times)


def side_by_side(calls, budget, n_rounds):
    """Each call's median time, in alternating rounds so that a busy spell slows all alike."""
    times = [[] for _ in calls]
    for _ in range(n_rounds):
        for call, own in zip(calls, times, strict=True):
            if call and sum(own) < 2:
                own.append(seconds(call, budget))
    return [statistics.median(own) if own else None for own in times]


def duration(value):
    if value is None:
        return ""
    return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def run_parts(description, *parts):
    """Run the functions named on the command line, or all of them."""
    named = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(named)}; by default all")
    for name in parser.parse_args().parts or named:
        named[name]()
