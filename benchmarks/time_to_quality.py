"""How soon a self-tuned fit reaches the likelihood that rbms reaches in 10 minutes.

Both run on one thread, and are timed in CPU seconds. rbms gets 10 minutes at each of two settings,
and its best checkpoint counts. Partita runs once, with effort="fast", and has reached that
likelihood when the model that Ctrl-C would keep does as well. Every choice is made on the
validation rows.
"""

import argparse
import copy
import json
import time
from pathlib import Path
from unittest import mock

import numpy as np
import peers
import torch
from common import density, header, row
from threadpoolctl import threadpool_limits

from partita import RBM
from partita.training.controller import Controller

HIDDEN_UNITS = {"binarized_mnist": 500, "ocr_letters": 256, "c20ng": 256, "plants": 128}
SETTINGS = [(0.05, 10), (0.01, 1)]  # SGD's rate, and k. rbms did far worse with Adam.
BATCH, CHECKPOINTS = 128, (60, 150, 300, 450, 600)


def losses(rbm, data):
    """Validation and test negative log-likelihoods."""
    log_z = rbm.log_partition(X=data["valid"], tol=0.3).value
    return [float(rbm.free_energy(data[part]).mean() + log_z) for part in ("valid", "test")]


def rbms_run(data, n_hidden, setting):
    """Yield the losses and the setting at each checkpoint, from rbms's own start."""
    (rate, k), rng = setting, np.random.default_rng(0)
    rows = rng.permutation(data["train"])
    mean = rows.mean(axis=0).clip(1e-4, 1 - 1e-4)
    start = rng.normal(0, 1e-4, (len(mean), n_hidden)), np.log(mean / (1 - mean)), [0] * n_hidden
    batches = rows[: len(rows) // BATCH * BATCH].reshape(-1, BATCH, len(mean))
    update, spent = peers.rbms_update(start, batches, k, rate), 0.0
    for stop in CHECKPOINTS:
        began = time.process_time() - spent
        while (spent := time.process_time() - began) < stop:
            model = update()
        arrays = (x.numpy().copy() for x in (model.weight_matrix, model.vbias, model.hbias))
        yield [*losses(RBM.from_weights(*arrays, n_jobs=1), data), setting]


def rbms_best(name, data, setting, folder):
    kept = folder and folder / "{}_{}_{}.json".format(name, *setting)
    if kept and kept.exists():
        return json.loads(kept.read_text())
    best = min(rbms_run(data, HIDDEN_UNITS[name], setting))
    if kept:
        kept.write_text(json.dumps(best))
    return best


def partita_run(data, target):
    """When the validation loss first reached the target, the whole fit's time, and its loss."""
    kept, keep, began = [], Controller.keep, time.process_time()

    def noting(controller, model, reading):
        keep(controller, model, reading)
        kept.append((time.process_time() - began, controller.best_of(model)))

    with mock.patch.object(Controller, "keep", noting):
        rbm = RBM(effort="fast", random_state=0, n_jobs=1).fit(data["train"])
    whole, (valid, test) = time.process_time() - began, losses(rbm, data)
    for seconds, model in kept:
        if model.visible.size == rbm.components_.shape[1]:  # Not a trial of another encoding.
            stopped = copy.copy(rbm)
            stopped._fitted = rbm._fitted.with_model(model)
            if losses(stopped, data)[0] <= target:
                return seconds, whole, test
    return (whole if valid <= target else None), whole, test


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(HIDDEN_UNITS))
    parser.add_argument("--keep", type=Path, help="a folder for rbms's results, which are reused")
    given = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    RBM(256, n_iter=1, n_jobs=1).fit(np.eye(100))  # Load the kernels.
    ours = "Reached after", "Sooner", "Whole fit", "Its test NLL"
    header("Set", "rbms's settings", "Its test NLL", *ours)
    for name in given.sets:
        data = dict(density(name))
        valid, test, setting = min(rbms_best(name, data, each, given.keep) for each in SETTINGS)
        first, whole, loss = partita_run(data, valid)
        reached = (f"{first:.1f} s", f"{CHECKPOINTS[-1] / first:.0f}x") if first else ("never", "")
        theirs = "rate {}, k={}".format(*setting), f"{test:.2f}"
        row(name, *theirs, *reached, f"{whole:.1f} s", f"{loss:.2f}")


if __name__ == "__main__":
    main()
