"""Time pairwise sweeps beside a NumPy sampler, and custom-energy training beside torchebm.

The second comparison needs `pip install --no-deps torchebm`, and is skipped without it.
"""

import argparse
import importlib.util
import statistics
import time
from importlib.metadata import version

import numpy as np

import partita

BATCH, STEPS = 128, 10


def compare(title, peer, theirs, ours, n_units, target, repeats):
    """Alternate the two calls, so that a busy spell slows both."""
    times = {theirs: [], ours: []}
    for _ in range(repeats + 1):
        for call, taken in times.items():
            time.sleep(0.1)  # The other library's idle threads spin for a while.
            start = time.perf_counter()
            call()
            taken.append(time.perf_counter() - start)
    slow, fast = (1e3 * statistics.median(taken[1:]) / n_units for taken in times.values())
    print(f"| {title} | {peer} {slow:.2f} ms | {fast:.2f} ms | {slow / fast:.1f}x | {target}x |")


def numpy_sweeps(spins, couplings, n_sweeps, rng):
    """Single-site Gibbs, vectorised over chains; ``spins`` has a row for each site."""
    for _ in range(n_sweeps):
        draws = rng.random(spins.shape, np.float32)
        with np.errstate(divide="ignore"):
            thresholds = 0.5 * np.log(draws / (1 - draws))
        for site, row in enumerate(couplings):
            np.copysign(1, row @ spins - thresholds[site], out=spins[site])


def pairwise(device, quick):
    rng, n_chains, n_sweeps = np.random.default_rng(0), 1024, 10 if quick else 200
    ring = np.roll(np.eye(16), 1, axis=0) + np.roll(np.eye(16), -1, axis=0)
    glass = np.triu(rng.normal(size=(512, 512)), 1) / np.sqrt(512)
    cases = {
        "critical 16 x 16 Ising": 0.4407 * (np.kron(ring, np.eye(16)) + np.kron(np.eye(16), ring)),
        "critical 512-spin glass": glass + glass.T,
    }
    for name, couplings in cases.items():
        model = partita.BoltzmannMachine.from_couplings(couplings, visible="spin", device=device)
        spins = model.gibbs(rng.choice([-1, 1], (n_chains, len(couplings))), n_sweeps)
        theirs = np.array(spins.T, np.float32, order="C"), couplings.astype(np.float32)
        compare(
            f"Sweep of {n_chains} chains, {name}",
            "NumPy",
            lambda theirs=theirs: numpy_sweeps(*theirs, n_sweeps, rng),
            lambda model=model, spins=spins: model.gibbs(spins, n_sweeps),
            n_sweeps,
            10,
            1 if quick else 3,
        )


def custom(device, quick, width, size):
    """Both train with Adam, a replay buffer and the same number of Langevin or leapfrog steps."""
    import torch
    from torch import nn
    from torchebm.core import BaseModel
    from torchebm.losses import ContrastiveDivergence
    from torchebm.samplers import LangevinDynamics

    place, n_updates = torch.device(device.removeprefix("torch:")), 8 if quick else 24
    X = np.random.default_rng(0).standard_normal((n_updates * BATCH, width), np.float32)
    torch.manual_seed(0)
    layers = nn.Linear(width, size), nn.SiLU(), nn.Linear(size, size), nn.SiLU()
    network = nn.Sequential(*layers, nn.Linear(size, 1))

    class Energy(BaseModel):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, x):
            return self.network(x).squeeze(1)

    energy, data = Energy().to(place), torch.from_numpy(X).to(place)
    sampler = LangevinDynamics(energy, step_size=0.01, device=place)
    loss = ContrastiveDivergence(
        energy, sampler, STEPS, persistent=True, buffer_size=4 * BATCH, device=place
    )
    optimiser = torch.optim.Adam(energy.parameters(), 1e-3)

    def theirs():
        for batch in data.split(BATCH):
            optimiser.zero_grad()
            value = loss(batch)[0]
            value.backward()
            optimiser.step()
        value.item()  # Wait for the device.

    for name, k in {"mala": STEPS, "hmc": STEPS // 5}.items():
        settings = {"batch_size": BATCH, "n_chains": BATCH, "learning_rate": 1e-3}
        model = partita.EnergyModel(network, sampler=name, k=k, device=device, **settings)
        compare(
            f"Update of a {width}-{size}-{size}-1 network, {name}",
            f"torchebm {version('torchebm')}",
            theirs,
            lambda model=model: model.partial_fit(X),
            n_updates,
            1,
            1 if quick else 5,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="check that it runs; rough figures")
    parser.add_argument("--device", default="cpu", help='"cpu", or a PyTorch device')
    arguments = parser.parse_args()
    try:
        partita.BoltzmannMachine.from_couplings([[0]], device=arguments.device)
    except (ImportError, ValueError) as error:
        print(f"Skipped: {error}")
        return
    print("| Work | Peer | Partita | Speed-up | Target |\n|---|---|---|---|---|")
    pairwise(arguments.device, arguments.quick)
    if importlib.util.find_spec("torchebm") is None:
        print("\nCustom energies are skipped: torchebm is not installed.")
        return
    for width, size in (2, 64), (784, 256):
        custom(arguments.device, arguments.quick, width, size)


if __name__ == "__main__":
    main()
