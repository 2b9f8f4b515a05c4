"""The torch engine beside rbms and a hand-tuned loop on one device; skipped if it is absent."""

import argparse
import itertools

import numpy as np
import peers
import torch
from common import data_dir, density, duration, header, row, seconds

import partita


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    if device.startswith("cuda") and not torch.cuda.is_available():
        print("Skipped: there is no GPU.")
        return
    source = partita.load(data_dir() / "models/mnistvh_CD25.mat")
    arrays = source.components_.T, source.intercept_visible_, source.intercept_hidden_
    trained = [np.array(array, np.float32, order="C") for array in arrays]
    batches = density("binarized_mnist")["train"][:8192].reshape(64, 128, -1)
    chains, feed = batches.reshape(-1, 784)[:1024], itertools.cycle(batches)

    def ours(**params):
        return partita.RBM.from_weights(*trained, device=f"torch:{device}", **params)

    def update(**params):
        rbm = ours(method="pcd", batch_size=128, learning_rate=peers.RATE, **params)
        return lambda: rbm.partial_fit(next(feed))

    def finished(call):
        return call if device == "cpu" else lambda: (call(), torch.accelerator.synchronize())

    rbm = ours()
    with torch.device(device):
        contests = {
            f"Update, k={k}, {name}": (
                peers.rbms_update(trained, batches, k),
                peers.torch_update(trained, batches, k),
                update(k=k, **params),
            )
            for k, name, params in [
                (1, "plain SGD", {"centered": False}),
                (10, "plain SGD", {"centered": False}),
                (1, "centred Adam", {"optimizer": "adam"}),
            ]
        }
        contests["10 sweeps of 1,024 chains"] = (
            peers.rbms_sweeps(trained, chains, 10),
            peers.torch_sweeps(trained, chains, 10),
            lambda: rbm.gibbs(chains, 10),
        )
        contests["AIS, 100 chains x 300 steps"] = (
            peers.rbms_ais(trained, 100, 300),
            None,
            lambda: rbm.log_partition(n_chains=100, n_steps=300),
        )
    header(f"On {device}", "rbms", "Hand-tuned torch", "Partita", "Time / hand-tuned")
    for title, calls in contests.items():
        times = [call and seconds(finished(call), 1.0) for call in calls]
        row(title, *map(duration, times), f"{times[2] / times[1]:.2f}" if times[1] else "")


if __name__ == "__main__":
    main()
