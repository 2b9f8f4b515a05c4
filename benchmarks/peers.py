"""The peers at their best. Each function sets up, and returns the call to time."""

import itertools
import typing

import numpy as np
import torch
import typing_extensions
from sklearn.neural_network import BernoulliRBM

typing.override = typing_extensions.override  # All that rbms needs from Python 3.12.

from rbms import BBRBM, PBRBM, get_categorical_configurations  # noqa: E402
from rbms.partition_function.ais import compute_partition_function_ais  # noqa: E402
from rbms.partition_function.exact import compute_partition_function_rbm  # noqa: E402

RATE = 1e-4
torch.set_grad_enabled(False)


def tensors(arrays):
    return [torch.tensor(np.asarray(array), dtype=torch.float32) for array in arrays]


def _sklearn(parameters, batch_size):
    rbm = BernoulliRBM(len(parameters[2]), learning_rate=RATE, batch_size=batch_size)
    rbm.components_ = np.array(parameters[0].T, order="F")
    rbm.intercept_visible_, rbm.intercept_hidden_ = (bias.copy() for bias in parameters[1:])
    rbm.h_samples_ = np.zeros((batch_size, rbm.n_components), np.float32)
    rbm.random_state_ = np.random.RandomState(0)
    return rbm


def sklearn_update(parameters, batches):
    """The step inside ``fit``, which skips the validation of ``partial_fit``."""
    rbm = _sklearn(parameters, len(batches[0]))
    feed = itertools.cycle(batches.astype(np.float32))
    return lambda: rbm._fit(next(feed), rbm.random_state_)


def sklearn_sweeps(parameters, rows, n_steps):
    rbm, state = _sklearn(parameters, 1), [rows]

    def run():
        for _ in range(n_steps):
            state[0] = rbm.gibbs(state[0].astype(np.float32))

    return run


def rbms_update(parameters, batches, k, optimizer="SGD", rate=RATE):
    """The body of rbms's training loop: centred PCD, binary or Potts."""
    model = (PBRBM if parameters[0].ndim == 3 else BBRBM)(*tensors(parameters))
    feed = itertools.cycle(tensors(batches))
    optimizer = getattr(torch.optim, optimizer)(model.parameters(), lr=rate, maximize=True)
    state = [model.init_chains(len(batches[0]), start_v=next(feed))]

    def run():
        data = model.init_chains(len(batches[0]), start_v=next(feed))
        state[0] = model.sample_state(state[0], k)
        model.compute_gradient(data, state[0], centered=True)
        optimizer.step()
        model.post_grad_update()
        return model

    return run


def rbms_sweeps(parameters, rows, n_steps):
    """Two half-steps a sweep: ``sample_state`` would add a third to each call."""
    model = BBRBM(*tensors(parameters))
    chains = model.init_chains(len(rows), start_v=tensors([rows])[0])

    def run():
        for _ in range(n_steps):
            model.sample_visibles(model.sample_hiddens(chains))

    return run


def rbms_ais(parameters, n_chains, n_steps):
    model = BBRBM(*tensors(parameters))
    return lambda: compute_partition_function_ais(n_chains, n_steps + 1, model)


def rbms_exact(parameters):
    """The states are listed beforehand, and taken in blocks that stay in cache."""
    model = BBRBM(*tensors(parameters))
    blocks = get_categorical_configurations(2, len(parameters[2])).split(1024)
    return lambda: np.logaddexp.reduce([compute_partition_function_rbm(model, b) for b in blocks])


def _drawn(bias, states, weights):
    means = torch.addmm(bias, states, weights).sigmoid_()
    return torch.rand_like(means).lt_(means)


def torch_update(parameters, batches, k):
    """Plain, uncentred SGD. The chains' hidden means serve the gradient and the next sweep."""
    (weights, b, c), feed = tensors(parameters), itertools.cycle(tensors(batches))
    step, state = RATE / len(batches[0]), [torch.addmm(c, next(feed), weights).sigmoid_()]

    def run():
        data, means = next(feed), state[0]
        for _ in range(k):
            chains = _drawn(b, torch.rand_like(means).lt_(means), weights.T)
            means = torch.addmm(c, chains, weights).sigmoid_()
        positive = torch.addmm(c, data, weights).sigmoid_()
        weights.addmm_(data.T, positive, alpha=step).addmm_(chains.T, means, alpha=-step)
        b.add_((data - chains).sum(0), alpha=step)
        c.add_((positive - means).sum(0), alpha=step)
        state[0] = means

    return run


def torch_sweeps(parameters, rows, n_steps):
    (weights, b, c), state = tensors(parameters), tensors([rows])

    def run():
        for _ in range(n_steps):
            state[0] = _drawn(b, _drawn(c, state[0], weights), weights.T)

    return run
