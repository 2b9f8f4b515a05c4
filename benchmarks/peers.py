"""The peers at their best. Each function sets up, and returns the call to time."""

import itertools
import typing

import numpy as np
import torch
import typing_extensions
from sklearn.neural_network import BernoulliRBM

typing.override = typing_extensions.override  # All that rbms needs from Python 3.12.

from rbms import BBRBM, BGRBM, PBRBM, get_categorical_configurations  # noqa: E402
from rbms.partition_function.ais import compute_partition_function_ais  # noqa: E402
from rbms.partition_function.exact import compute_partition_function_rbm  # noqa: E402

RATE = 1e-4
torch.set_grad_enabled(False)


def tensors(arrays):
    return [torch.tensor(np.asarray(array), dtype=torch.float32) for array in arrays]


def sklearn_model(parameters, batch_size=1):
    rbm = BernoulliRBM(len(parameters[2]), learning_rate=RATE, batch_size=batch_size)
    rbm.components_ = np.array(parameters[0].T, order="F")
    rbm.intercept_visible_, rbm.intercept_hidden_ = (bias.copy() for bias in parameters[1:])
    rbm.h_samples_ = np.zeros((batch_size, rbm.n_components), np.float32)
    rbm.random_state_ = np.random.RandomState(0)
    return rbm


def sklearn_update(parameters, batches):
    """The step inside ``fit``, which skips the validation of ``partial_fit``."""
    rbm = sklearn_model(parameters, len(batches[0]))
    feed = itertools.cycle(batches.astype(np.float32))
    return lambda: rbm._fit(next(feed), rbm.random_state_)


def sklearn_sweeps(parameters, rows, n_steps):
    rbm, state = sklearn_model(parameters), [rows]

    def run():
        for _ in range(n_steps):
            state[0] = rbm.gibbs(state[0].astype(np.float32))

    return run


def rbms_model(parameters, hidden="binary"):
    kind = BGRBM if hidden == "gaussian" else PBRBM if parameters[0].ndim == 3 else BBRBM
    return kind(*tensors(parameters))


def rbms_update(parameters, batches, k, rate=RATE, hidden="binary"):
    """The body of rbms's training loop: centred PCD with SGD."""
    model = rbms_model(parameters, hidden)
    feed = itertools.cycle(tensors(batches))
    optimizer = torch.optim.SGD(model.parameters(), lr=rate, maximize=True)
    state = [model.init_chains(len(batches[0]), start_v=next(feed))]

    def run():
        data = model.init_chains(len(batches[0]), start_v=next(feed))
        state[0] = model.sample_state(state[0], k)
        model.compute_gradient(data, state[0], centered=True)
        optimizer.step()
        model.post_grad_update()
        return model

    return run


def rbms_sweeps(parameters, rows, n_steps, hidden="binary"):
    """Two half-steps a sweep: ``sample_state`` would add a third to each call."""
    model = rbms_model(parameters, hidden)
    chains = model.init_chains(len(rows), start_v=tensors([rows])[0])

    def run():
        for _ in range(n_steps):
            model.sample_visibles(model.sample_hiddens(chains))

    return run


def rbms_ais(parameters, n_chains, n_steps):
    model = BBRBM(*tensors(parameters))
    return lambda: compute_partition_function_ais(n_chains, n_steps + 1, model)


def rbms_exact(parameters, block):
    """The states are listed beforehand. rbms takes them all at once; blocks stay in cache."""
    model = BBRBM(*tensors(parameters))
    blocks = get_categorical_configurations(2, len(parameters[2])).split(block)
    return lambda: np.logaddexp.reduce([compute_partition_function_rbm(model, b) for b in blocks])


def thrml_sweeps(parameters, rows, n_steps):
    """The same model on spins, with the chains vectorised and the whole run compiled."""
    import jax
    from thrml import Block, SamplingSchedule, SpinNode, sample_states
    from thrml.models import IsingEBM, IsingSamplingProgram

    weights, b, c = parameters
    visible, hidden = ([SpinNode() for _ in bias] for bias in (b, c))
    biases = np.concatenate([b / 2 + weights.sum(axis=1) / 4, c / 2 + weights.sum(axis=0) / 4])
    arrays = map(jax.numpy.asarray, (biases, weights.ravel() / 4, 1.0))
    model = IsingEBM(visible + hidden, list(itertools.product(visible, hidden)), *arrays)
    blocks = [Block(hidden), Block(visible)]
    program, schedule = IsingSamplingProgram(model, blocks, []), SamplingSchedule(n_steps, 1, 1)

    def chain(key, state):
        start = [jax.numpy.zeros(len(c), bool), state]
        return sample_states(key, program, schedule, start, [], blocks[1:])[0][0]

    sweeps, state, seeds = jax.jit(jax.vmap(chain)), [rows.astype(bool)], itertools.count()

    def run():
        keys = jax.random.split(jax.random.key(next(seeds)), len(rows))
        state[0] = sweeps(keys, state[0]).block_until_ready()
        return state[0]

    return run


class HandTuned:
    """A torch loop with no library around it. Rectified units are Nair and Hinton's noisy ones."""

    def __init__(self, parameters, visible="binary", hidden="binary", n_states=None):
        self.weights, self.b, self.c = tensors(parameters)
        self.visible, self.hidden, self.n_states = visible, hidden, n_states

    def hidden_means(self, states):
        fields = torch.addmm(self.c, states, self.weights)
        return {"binary": torch.sigmoid_, "relu": torch.relu_}.get(self.hidden, lambda x: x)(fields)

    def free_energy(self, states):
        fields = torch.addmm(self.c, states, self.weights)
        summed = torch.nn.functional.softplus(fields) if self.hidden == "binary" else fields**2 / 2
        return -summed.sum(dim=1) - states @ self.b

    def drawn_visible(self, means):
        """One sweep, from the hidden means."""
        if self.hidden == "binary":
            hidden = torch.rand_like(means).lt_(means)
        else:
            hidden = torch.randn_like(means).add_(means)
        fields = torch.addmm(
            self.b, hidden.relu_() if self.hidden == "relu" else hidden, self.weights.T
        )
        if self.visible == "gaussian":
            return fields.add_(torch.randn_like(fields))
        if self.visible == "binary":
            return torch.rand_like(fields).lt_(fields.sigmoid_())
        noisy = fields.sub_(torch.rand_like(fields).log_().neg_().log_()).view(-1, self.n_states)
        best = noisy.argmax(dim=1, keepdim=True)
        return noisy.zero_().scatter_(1, best, 1.0).view_as(fields)


def torch_update(parameters, batches, k, **units):
    """Plain, uncentred SGD. The chains' hidden means serve the gradient and the next sweep."""
    model, feed = HandTuned(parameters, **units), itertools.cycle(tensors(batches))
    step, state = RATE / len(batches[0]), [model.hidden_means(next(feed))]

    def run():
        data, means = next(feed), state[0]
        for _ in range(k):
            chains = model.drawn_visible(means)
            means = model.hidden_means(chains)
        positive = model.hidden_means(data)
        model.weights.addmm_(data.T, positive, alpha=step).addmm_(chains.T, means, alpha=-step)
        model.b.add_((data - chains).sum(0), alpha=step)
        model.c.add_((positive - means).sum(0), alpha=step)
        state[0] = means

    return run


def torch_sweeps(parameters, rows, n_steps, **units):
    model, state = HandTuned(parameters, **units), tensors([rows])

    def run():
        for _ in range(n_steps):
            state[0] = model.drawn_visible(model.hidden_means(state[0]))

    return run


def torch_ais(parameters, n_chains, n_steps):
    """Even temperatures from the biases, with each field used for the weight and the move."""
    (weights, b, c), softplus = tensors(parameters), torch.nn.functional.softplus

    def run():
        states, log_weights = torch.rand(n_chains, len(b)).lt_(b.sigmoid()), torch.zeros(n_chains)
        for before, beta in itertools.pairwise(np.linspace(0, 1, n_steps + 1).tolist()):
            inputs = states @ weights
            fields = c.add(inputs, alpha=beta)
            log_weights += softplus(fields).sub_(softplus(c.add(inputs, alpha=before))).sum(dim=1)
            hidden = torch.rand_like(fields).lt_(fields.sigmoid_())
            means = torch.addmm(b, hidden, weights.T, alpha=beta).sigmoid_()
            states = torch.rand_like(means).lt_(means)

    return run


def torch_exact(parameters):
    (weights, b, c), softplus = tensors(parameters), torch.nn.functional.softplus
    blocks = get_categorical_configurations(2, len(c)).float().split(256)

    def masses(states):
        return softplus(torch.addmm(b, states, weights.T)).sum(dim=1).addmv_(states, c)

    return lambda: torch.cat([masses(block) for block in blocks]).logsumexp(dim=0)
