"""Whether log Z and the samples can be trusted."""

import numpy as np
from common import data_dir, density, header, row, run_parts, timed
from scipy.linalg import block_diag
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

import partita
from partita import RBM
from partita.data.files import read


def hard_models():
    header("Model", "Rows given", "Seed", "log Z", "Time")
    rows = density("pumsb_star")["train"]
    cases = [
        (f"hidden_mode_{n}.npz", X, seed)
        for n in (18, 256)
        for X in (None, rows)
        for seed in (1, 2)
    ]
    for name, X, seed in [*cases, ("mnistvh_CD25.mat", None, 1)]:
        rbm = partita.load(data_dir() / "models" / name)
        estimate, seconds = timed(rbm.log_partition, "ais", X=X, random_state=seed)
        row(name, "no" if X is None else "yes", seed, estimate, f"{seconds:.1f} s")


def calibration(n_models=40, n_blocks=8, most_stiff=0):
    """Shuffled products of small trained RBMs, whose log Z is the sum of the blocks' own."""
    rng, pool = np.random.default_rng(0), []
    for name in ("nltcs", "plants", "pumsb_star", "dna", "baudio", "ocr_letters"):
        rows = density(name)["train"][:2000]
        for seed in range(4):
            columns = rng.permutation(rows.shape[1])[:40]
            pool.append(RBM(12, n_iter=40, k=5, random_state=seed).fit(rows[:, columns]))
    held, widths, errors, unreliable, times = 0, [], [], 0, []
    for seed in range(n_models):
        blocks = [pool[n] for n in rng.choice(len(pool), n_blocks, replace=False)]
        blocks += [
            stiff_block(rng) for _ in range(rng.integers(most_stiff) + 1 if most_stiff else 0)
        ]
        weights = block_diag(*(block.components_.T for block in blocks))
        b = np.concatenate([block.intercept_visible_ for block in blocks])
        c = np.concatenate([block.intercept_hidden_ for block in blocks])
        v, h = rng.permutation(len(b)), rng.permutation(len(c))
        rbm = RBM.from_weights(weights[v][:, h], b[v], c[h], random_state=seed)
        estimate, seconds = timed(rbm.log_partition)
        truth = sum(block.log_partition("exact").value for block in blocks)
        held += estimate.lower <= truth <= estimate.upper
        unreliable += not estimate.reliable
        widths.append(estimate.upper - estimate.lower)
        errors.append((estimate.value - truth) / estimate.stderr)
        times.append(seconds)
    header(
        "Models", "Bounds hold", "Not reliable", "Median width", "RMS error / stderr", "Median time"
    )
    rms = np.sqrt(np.mean(np.square(errors)))
    row(
        n_models,
        held,
        unreliable,
        f"{np.median(widths):.3f}",
        f"{rms:.2f}",
        f"{np.median(times):.1f} s",
    )


def stiff_block(rng):
    """One to three units in each layer that freeze all on or all off, with comparable masses."""
    weights = np.full(rng.integers(1, 4, 2), rng.uniform(15, 50))
    tilt = rng.normal(0, 1.5) / len(weights)
    return RBM.from_weights(weights, tilt - weights.sum(axis=1) / 2, -weights.sum(axis=0) / 2)


def stiff_calibration():
    """The same, with one to four stiff blocks among the loose ones."""
    calibration(most_stiff=4)


def genomes():
    rows = np.asarray(read(data_dir() / "files/805_SNP_1000G_real.hapt.zip", drop=[0, 1]).X)
    rbm, fitting = timed(RBM(random_state=0).fit, rows)
    (samples, diagnostics), sampling = timed(rbm.sample, 5000, return_diagnostics=True)
    plane = PCA(2, random_state=0).fit(rows)
    header("Clusters", "Data, %", "Samples, %", "Largest gap")
    for n_clusters in (3, 4, 5):
        clusters = KMeans(n_clusters, n_init=10, random_state=0).fit(plane.transform(rows))
        ours, theirs = (
            100 * np.bincount(clusters.predict(plane.transform(X)), minlength=n_clusters) / len(X)
            for X in (samples, rows)
        )
        row(n_clusters, theirs.round(1), ours.round(1), f"{abs(ours - theirs).max():.1f}")
    print(f"\nFit {fitting:.0f} s; 5,000 samples {sampling:.0f} s; {diagnostics}")


if __name__ == "__main__":
    run_parts(__doc__, hard_models, calibration, stiff_calibration, genomes)
