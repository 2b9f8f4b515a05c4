"""Partita beside rbms on one GPU, through the public interface; skipped if there is none."""

import argparse

import numpy as np
import peers
import torch
from common import data_dir, density, duration, header, row, seconds, timed

import partita

# The model, the chains, and the steps of a call; or for updates, the batch and the sweeps.
SWEEPS = [("mnist", n, 1000) for n in (128, 1024, 8192)]
SWEEPS += [("mnist", 65_536, 400), ("large", 1024, 200), ("large", 16_384, 100)]
UPDATES = [(128, 1), (128, 10), (2048, 10), (2048, 100)]
ANNEALING = [(100, 14_500), (4096, 4000)]
PEER_SHARE = 20  # rbms makes this many times fewer steps, as each costs it the same.


def contests(device, shrink):
    """Each piece of work, rbms's call and Partita's, and the steps that each makes."""
    source, rng = partita.load(data_dir() / "models/mnistvh_CD25.mat"), np.random.default_rng(0)
    large = [rng.normal(0, 0.02, shape) for shape in ((5000, 2000), 5000, 2000)]
    trained = source.components_.T, source.intercept_visible_, source.intercept_hidden_
    models = {"mnist": trained, "large": large}
    models = {
        name: [np.array(a, np.float32, order="C") for a in each] for name, each in models.items()
    }
    images = density("binarized_mnist")["train"]

    def ours(name, **params):
        return partita.RBM.from_weights(*models[name], device=f"torch:{device}", **params)

    for name, count, n_steps in SWEEPS:
        n_steps, rbm = max(1, n_steps // shrink), ours(name)
        shape, few = (max(1, count // shrink), rbm.n_features_in_), -(-n_steps // PEER_SHARE)
        rows = np.resize(images, shape)
        yield (
            f"Sweep, {shape[1]} x {rbm.n_components_}, {len(rows)} chains",
            (lambda p=models[name], rows=rows, n=few: peers.rbms_sweeps(p, rows, n), few),
            (lambda rbm=rbm, rows=rows, n=n_steps: rbm.gibbs(rows, n), n_steps),
        )
    for size, k in UPDATES:
        size, k, count = max(1, size // shrink), max(1, k // shrink), max(1, 256 // shrink)
        rows = np.resize(images, (count * size, 784))
        options = {"method": "pcd", "optimizer": "adam", "learning_rate": peers.RATE}
        rbm, batches = ours("mnist", batch_size=size, k=k, **options), rows.reshape(count, size, -1)
        yield (
            f"Update, {size} rows, k={k}",
            (lambda b=batches[:16], k=k: peers.rbms_update(models["mnist"], b, k), 1),
            (lambda rbm=rbm, rows=rows: rbm.partial_fit(rows), count),
        )
    for count, n_steps in ANNEALING:
        count, n_steps, rbm = max(2, count // shrink), n_steps // shrink, ours("mnist")
        few = -(-n_steps // PEER_SHARE)
        yield (
            f"AIS step, {count} chains",
            (lambda c=count, n=few: peers.rbms_ais(models["mnist"], c, n), few),
            (lambda r=rbm, c=count, n=n_steps: r.log_partition(n_chains=c, n_steps=n), n_steps),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the script out, on tiny sizes")
    device = parser.parse_args().device
    if device != "cpu" and not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return

    def time_of(call):
        finish = (lambda: None) if device == "cpu" else torch.cuda.synchronize
        call()  # With the warm-up of ``seconds``, this compiles and captures.
        return seconds(lambda: (call(), finish()), 0.01 if device == "cpu" else 0.5)

    name = "the CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    header(f"On {name}", "rbms", "Partita", "Against rbms")
    for title, (set_up, n_theirs), (call, n_ours) in contests(
        device, 200 if device == "cpu" else 1
    ):
        with torch.device(device):
            theirs = time_of(set_up()) / n_theirs
        ours = time_of(call) / n_ours
        row(title, duration(theirs), duration(ours), f"{theirs / ours:.1f}x")
    if device != "cpu":
        data = density("binarized_mnist")
        rbm = partita.RBM(500, device=device, random_state=0, verbose=1)
        fitting = timed(rbm.fit, np.vstack([data["train"], data["valid"]]))[1]
        estimate, solving = timed(rbm.log_partition)
        header("Binarized MNIST, test NLL", "Fit", "log Z", "Its time")
        loss = rbm.free_energy(data["test"]).mean() + estimate.value
        row(f"{loss:.2f}", duration(fitting), estimate, duration(solving))


if __name__ == "__main__":
    main()
