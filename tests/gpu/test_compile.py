"""Every launch that the back end makes compiles for a GPU, and is replayed from a graph."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import truth

from partita import RBM
from partita.arrays.engine import RowRandom

torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
pytestmark = pytest.mark.skipif("TRITON_INTERPRET" in os.environ, reason="it compiles nothing")


@pytest.mark.skipif("cuda" in truth.TORCH_DEVICE, reason="they run on the GPU itself")
def test_the_kernels_in_the_interpreter():
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("test_triton.py")]
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout


def launches_of_every_kind(monkeypatch):
    from partita.backends.triton.programs import Launch

    seen = []
    monkeypatch.setattr("partita.backends.triton.runs_on", lambda _: True)
    monkeypatch.setattr(Launch, "__call__", lambda launch: seen.append(launch))
    options = {"device": "torch:cpu", "optimizer": "adam", "batch_size": 64}
    bits = RBM.from_weights(np.zeros((784, 500), np.float32), [0] * 784, [0] * 500, **options)
    for n_chains in (128, 1024, 8192):
        bits.gibbs(np.zeros((n_chains, 784)))
    bits.log_partition(n_chains=100, n_steps=1)
    bits.set_params(method="cd").partial_fit(np.eye(784)[:64])
    mixed = {"visible": ["binary", "categorical"], "n_states": [None, 40], "device": "torch:cpu"}
    model = RBM.from_weights(np.zeros((41, 1), np.float32), [0] * 41, [0], **mixed)._model
    states, random = np.zeros((32, 41), np.uint8), RowRandom.of(model.engine, np.arange(2), 16)
    model.step(states, model.engine.random(0))
    model.ladder().anneal(states, np.zeros((2, 32)), random, states == 0)
    return seen


def source_of(launch):
    """With the arguments specialised as a launch would: 1 is a constant, and 16 an alignment."""
    from triton.runtime.jit import mangle_type

    signature, constants, aligned = {}, {}, {}
    for n, (param, value) in enumerate(zip(launch.kernel.params, launch.arguments, strict=True)):
        is_special = type(value) is int and not param.do_not_specialize
        if param.is_constexpr or (is_special and value == 1):
            signature[param.name], constants[param.name] = "constexpr", value
            continue
        signature[param.name] = mangle_type(value)
        if (is_special and value % 16 == 0) or (
            torch.is_tensor(value) and value.data_ptr() % 16 == 0
        ):
            aligned[n,] = [["tt.divisibility", 16]]
    return triton.compiler.ASTSource(launch.kernel, signature, constants, aligned)


@pytest.mark.parametrize(("capability", "shared_bytes"), [(80, 101_376), (90, 232_448)])
def test_every_kernel_compiles(capability, shared_bytes, monkeypatch):
    """The limits on shared memory are those of the smallest card of each generation."""
    from triton.backends.compiler import GPUTarget

    sources = [(source_of(launch), launch) for launch in launches_of_every_kind(monkeypatch)]
    names = set()
    for source, launch in {source.hash(): (source, launch) for source, launch in sources}.values():
        options = {"num_warps": launch.n_warps, "num_stages": launch.n_stages}
        compiled = triton.compile(source, GPUTarget("cuda", capability, 32), options)
        names.add(compiled.name)
        assert compiled.metadata.shared <= shared_bytes
        assert ("mma" in compiled.asm["ptx"]) == (compiled.name in ("half_sweep", "ascend_weights"))
    assert len(names) == 7


def test_a_program_runs_once_and_is_then_captured_and_replayed(monkeypatch):
    from partita.backends.triton.programs import Program

    events = []

    class Graph:
        def replay(self):
            events.append("replay")

    @contextlib.contextmanager
    def capture(*_, **__):
        events.append("begin")
        yield
        events.append("end")

    for name, fake in {"CUDAGraph": Graph, "graph": capture, "Stream": str}.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    Program([lambda: events.append("launch")], torch.device("cuda")).run(3)
    assert events == ["launch", "begin", "launch", "end", "replay", "replay"]
