"""The RBM as a ``Model``, in array code that serves every unit and engine."""

from collections.abc import Iterator

import numpy as np

from partita.arrays.ascent import Rule
from partita.arrays.engine import Random
from partita.arrays.functions import Array, chunks
from partita.arrays.rows import Batch
from partita.models.layered import ascent, exact
from partita.models.layered.core import Bipartite
from partita.models.layered.temperatures import Independent, Temperatures, own_biases, resembling
from partita.units.layer import Layer

_CLIMB_STEPS, _SETTLED_FIELD = 12, 0.01
_CLIMB_CELLS = 1 << 23  # Enough rows that a wide model's weights are read only a few times.
_RANDOM_STARTS, _UNIT_STARTS = 64, 256
LARGEST_SANE_WEIGHT = 500.0


class GenericRBM(Bipartite):
    """See ``partita.models.model.Model`` for what the methods mean."""

    @property
    def sweep_cost(self) -> float:
        n_visible, n_hidden = self.visible.size, self.hidden.size
        return 5e-7 + 9e-9 * (n_visible + n_hidden) + 3e-11 * n_visible * n_hidden

    @property
    def update_cost(self) -> float:
        return 2.5e-4 + 8e-9 * self.visible.size * self.hidden.size

    @property
    def search_cost(self) -> float:
        n_starts = 3 * _RANDOM_STARTS + min(_UNIT_STARTS, self.hidden.size)
        n_visible, n_hidden = self.visible.size, self.hidden.size
        dense_sweep = 3e-9 * (n_visible + n_hidden) + 3e-11 * n_visible * n_hidden
        return 5e-3 + n_starts * (_CLIMB_STEPS + 3) * dense_sweep

    @property
    def exact_cost(self) -> float:
        return exact.cost(self)

    @property
    def exact_gradient_cost(self) -> float:
        return exact.cost(self, gradient=True)

    @property
    def exact_mean_cost(self) -> float:
        return exact.mean_cost(self)

    def exact_mean(self) -> Array:
        return exact.solver(self).visible_mean()

    def exact_hidden_mean(self) -> Array:
        return self.split(exact.solver(self).negative_phase()).hidden_bias

    def conditioned(self, state: np.ndarray, free: np.ndarray) -> tuple["GenericRBM", float]:
        xp, columns = self.engine.xp, self.engine.asarray(np.flatnonzero(free))
        counts = np.add.reduceat(free, self.visible.bounds[:-1], dtype=int)
        sites = [
            self.visible.sites[site]._replace(width=int(counts[site]))
            for site in np.flatnonzero(counts)
        ]
        visible, known = Layer(sites, self.engine), self.floats(np.where(free, 0, state))[None]
        parts = [self.weights[columns], self.visible_bias[columns], self.hidden_field(known)]
        if not visible.is_discrete:
            parts.append(self.precision[columns])
        parameters = xp.concat([xp.reshape(part, (-1,)) for part in parts])
        kind = fastest_kind(visible, self.hidden)
        return kind(visible, self.hidden, parameters), -float(self.own_energy(known)[0])

    def exact_log_partition(self) -> float:
        return exact.solver(self).log_partition()

    def exact_samples(self, count: int, random: Random) -> Array:
        return exact.solver(self).samples(count, random)

    def step(self, states: Array, random: Random, n_steps: int = 1, free: Array = None) -> Array:
        states = self.floats(states)
        for _ in range(n_steps):
            drawn = self.draw_visible(self.draw_hidden(states, random), random, free)
            states = self.clamped(drawn, states, free)
        return states

    def ladder(self, states: Array = None) -> Temperatures:
        return self._ladder(own_biases(self) if states is None else resembling(self, states))

    def _ladder(self, base: Independent) -> Temperatures:
        return Temperatures(self, base)

    def search_starts(self, random: Random) -> Iterator[Array]:
        size, host = self.hidden.size, random.host
        densities = np.linspace(0, 1, _RANDOM_STARTS)[:, None]
        yield self.draw_visible(host.random((_RANDOM_STARTS, size)) < densities, random)
        units = host.permutation(size)[:_UNIT_STARTS]
        yield (starts := self.draw_visible(units[:, None] == np.arange(size), random))
        field = host.normal(4 * densities - 2, 1, (_RANDOM_STARTS, self.width))
        drawn = self.visible.draw(self.floats(field), self.precision, random)
        yield self.engine.asarray(drawn, starts.dtype)

    def climb(self, states: Array, random: Random) -> tuple[Array, Array]:
        xp, tops, bounds = self.engine.xp, [], []
        for chunk in chunks(states.shape[0], self.width, _CLIMB_CELLS):
            field = self.hidden_field(states[chunk])
            for _ in range(_CLIMB_STEPS):
                means = self.hidden.mean(field, self.hidden_precision)
                before, field = field, self.hidden_field(self.visible_means(means))
                if xp.max(xp.abs(field - before)) < _SETTLED_FIELD:
                    break
            bounds.append(self.mean_field_bound(field))
            hidden = self.hidden.draw(field, self.hidden_precision, random)
            tops.append(self.draw_visible(hidden, random))
        return xp.concat(tops), xp.concat(bounds)

    def start_ascent(self, mean: np.ndarray, centred: bool, smoothing: float) -> ascent.Memory:
        return ascent.start(self, mean, centred, smoothing, self._zero_weight_moments())

    def _zero_weight_moments(self) -> Array:
        return self.floats(np.zeros((2, *self.weights.shape), np.float32))

    def ascend(self, data: Batch, fantasy: Batch | None, rule: Rule, memory: ascent.Memory) -> None:
        mass = float(data.weights.sum())
        if fantasy is None:
            gradient = self._positive_phase(data)
            memory.follow(self.split(gradient).hidden_bias / mass)
            gradient -= mass * self.floats(exact.solver(self).negative_phase())
        else:
            states = self.engine.xp.concat([self.floats(data.states), self.floats(fantasy.states)])
            means = self.hidden_means(states)
            memory.follow(self.floats(data.weights / mass) @ means[: len(data.weights)])
            gradient = self.summed_statistics(
                states, means, np.concatenate([data.weights, -fantasy.weights])
            )
        ascent.ascend(self, gradient, rule, memory)

    def _positive_phase(self, data: Batch) -> Array:
        """The data's side of the gradient, with any missing cells summed out exactly."""
        if data.free is None:
            return self.phase(data)
        gappy = data.free.any(axis=1)
        total = self.phase(Batch(data.states, data.weights * ~gappy))
        whole = self.split(total)
        for state, weight, free in zip(
            data.states[gappy], data.weights[gappy], data.free[gappy], strict=True
        ):
            rest = self.conditioned(state, free)[0]
            part = rest.split(self.floats(float(weight) * exact.solver(rest).negative_phase()))
            known = self.floats(state)[None]
            total += self.summed_statistics(known, part.hidden_bias[None] / weight, weight[None])
            whole.weights[free] += part.weights
            whole.visible_bias[free] += part.visible_bias
            if not rest.is_discrete:
                whole.precision[free] += part.precision
        return total

    def tilted(self, slope: np.ndarray) -> "GenericRBM":
        model = self.with_parameters(self.parameters)
        model.visible_bias += self.floats(slope)
        return model

    def for_scoring(self) -> "GenericRBM":
        return self.in_double()

    def fastest_copy(self) -> "GenericRBM":
        parameters = self.engine.xp.astype(self.parameters, self.engine.xp.float32)
        return fastest_kind(self.visible, self.hidden)(self.visible, self.hidden, parameters)

    def for_exact_gradient(self) -> "GenericRBM":
        return GenericRBM(self.visible, self.hidden, self.parameters)

    def weight_norms(self) -> tuple[float, float]:
        xp = self.engine.xp
        sizes = xp.abs(self.weights) / ascent.column_scales(self)[:, None]
        return float(xp.sum(sizes)), float(xp.sum(sizes * sizes))

    def has_diverged(self) -> bool:
        xp = self.engine.xp
        largest = xp.max(xp.abs(self.weights), axis=1) / xp.clip(self.precision, 1.0, None)
        return not (xp.all(xp.isfinite(self.parameters)) and xp.max(largest) < LARGEST_SANE_WEIGHT)


def fastest_kind(visible: Layer, hidden: Layer) -> type[GenericRBM]:
    """The class that runs these layers fastest."""
    from partita.models.layered.fused import FusedRBM

    fused = visible.engine.fused and visible.is_discrete and hidden.is_binary
    return FusedRBM if fused else GenericRBM
