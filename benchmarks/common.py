"""What the benchmarks of quality share: the data, a clock, and named parts."""

import argparse
import os
import time
from pathlib import Path

import numpy as np


def data_dir():
    if "PARTITA_DATA" not in os.environ:
        raise SystemExit("Set PARTITA_DATA to the folder of data sets.")
    return Path(os.environ["PARTITA_DATA"])


def density(name):
    return np.load(data_dir() / "density" / f"{name}.npz")


def timed(call, *arguments, **options):
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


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
