"""Test likelihoods with default settings over three seeds, and what each heuristic is worth.

Fits run side by side, on one thread each.
"""

import argparse
import time
from contextlib import nullcontext
from unittest import mock

import numpy as np
from common import data_dir, density, header, row
from joblib import Parallel, delayed
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from partita import RBM, UnreliableEstimateError
from partita.data.files import read

# The best published test negative log-likelihoods; docs/performance.md says whose they are.
PUBLISHED = {
    "nltcs": 5.99, "msnbc": 6.04, "kdd": 2.12, "plants": 12.26, "baudio": 39.02,
    "pumsb_star": 21.72, "dna": 79.06, "msweb": 9.62, "book": 33.75, "cr52": 81.17,
    "c20ng": 148.17, "ad": 14.76, "adult": 13.12, "connect4": 11.68, "ocr_letters": 26.43,
    "binarized_mnist": 84.6, "caltech101_silhouettes": 114.75,
}  # fmt: skip

# What to replace in partita.training, to switch a heuristic off.
HEURISTICS = {
    "slowing": ("controller.Controller._is_outrun", lambda *_: False),
    "leaps": ("controller.Controller._starts_leaps", lambda *_: False),
    "flips": ("controller._SPARSE", 0),
    "balancing": ("balance.balanced", lambda *_: None),
    "going_back": ("controller.Controller._has_collapsed", lambda *_: False),
    "redraws": ("rules._MOST_UPDATES_A_REDRAW", 0),
    "warm_up": ("schedule._MOST_WARM_UP", 1),
    "averaging": ("schedule._MOST_AVERAGED", 1),
    "search": ("monitor.search", lambda *_: None),
    "tuned_penalty": ("controller.Controller.next_look", lambda *_: np.inf),
    "l1": ("controller._L1_SHARE", 0),
    "stalling": ("controller._PATIENCE", np.inf),
    "rejoining": ("controller.Controller._rejoin", lambda *_: None),
    "pseudo_counts": ("rules._PSEUDO_COUNT", 0),
}


def far_clusters():
    """Three clusters between which no sweep passes, whose true figure is 55.9."""
    rng = np.random.default_rng(0)
    centres = (rng.random((3, 150)) < 0.5)[rng.choice(3, 12_000, p=[0.6, 0.3, 0.1])]
    rows = centres ^ (rng.random(centres.shape) < 0.12)
    return {"train": rows[:2000], "valid": rows[2000:7000], "test": rows[7000:]}


def genomes():
    """805 SNPs of 5,008 haplotypes, from three continents."""
    rows = np.asarray(read(data_dir() / "files/805_SNP_1000G_real.hapt.zip", drop=[0, 1]).X)
    parts = np.split(np.random.default_rng(0).permutation(rows), [4000, 4500])
    return dict(zip(("train", "valid", "test"), parts, strict=True))


OTHER_SETS = {"far_clusters": far_clusters, "genomes": genomes}


def measure(name, seed, options, without):
    """The negative log-likelihood, whether log Z settled, and the seconds for each."""
    data = OTHER_SETS[name]() if name in OTHER_SETS else density(name)
    train, params = data["train"], {"effort": options.effort}
    if name == "binarized_mnist" and options.effort == "normal":  # As the published RBM.
        train, params = np.vstack([train, data["valid"]]), params | {"n_components": 500}
    target, replacement = HEURISTICS.get(without, (None, None))
    with mock.patch(f"partita.training.{target}", replacement) if target else nullcontext():
        start = time.process_time()
        rbm = RBM(random_state=seed, n_jobs=1, **params).fit(train)
        fitting = time.process_time() - start
    # Heuristics are judged on validation rows, which these fits never see.
    rows = data["valid" if options.without else "test"]
    if options.shares:  # The largest gap between the data's clusters and the samples', in points.
        samples, diagnostics = rbm.sample(5000, return_diagnostics=True)
        plane = PCA(2, random_state=0).fit(train)
        clusters = KMeans(3, n_init=10, random_state=0).fit(plane.transform(train))
        ours, theirs = (
            np.bincount(clusters.predict(plane.transform(X)), minlength=3) / len(X)
            for X in (samples, train)
        )
        loss, is_settled = 100 * abs(ours - theirs).max(), diagnostics.reliable
    else:
        # The usual tolerance would blur the second decimal of the smallest figures.
        tol = options.tol or float(np.clip(0.003 * PUBLISHED.get(name, 100), 0.015, 0.1))
        log_z = rbm.log_partition(tol=tol)
        try:
            loss, is_settled = -rbm.score(rows), True
        except UnreliableEstimateError:
            loss, is_settled = rbm.free_energy(rows).mean() + log_z.value, False
    return loss, is_settled, fitting, time.process_time() - start - fitting


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help=f"by default the published; also {[*OTHER_SETS]}")
    parser.add_argument("--quick", dest="effort", action="store_const", const="fast")
    parser.add_argument("--effort", default="normal")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tol", type=float)
    parser.add_argument("--shares", action="store_true", help="judge the shares of clusters")
    parser.add_argument("--without", nargs="+", choices=["nothing", *HEURISTICS])
    options = parser.parse_args(namespace=argparse.Namespace(effort="normal"))
    cases = [
        (name, off) for off in options.without or ["nothing"] for name in options.sets or PUBLISHED
    ]
    results = Parallel(-1, return_as="generator")(
        delayed(measure)(name, seed, options, off)
        for name, off in cases
        for seed in range(options.seeds)
    )
    header("Set", "Without", "Median", "Each seed (? is unsettled)", "Published", "Fit", "log Z")
    for name, off in cases:
        losses, settled, *seconds = zip(*(next(results) for _ in range(options.seeds)), strict=True)
        each = ", ".join(
            f"{x:.3f}{'' if sure else '?'}" for x, sure in zip(losses, settled, strict=True)
        )
        times = (f"{np.median(part):.0f} s" for part in seconds)
        row(name, off, f"{np.median(losses):.3f}", each, PUBLISHED.get(name, ""), *times)


if __name__ == "__main__":
    main()
