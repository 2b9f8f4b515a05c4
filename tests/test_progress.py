import io
import re
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from partita import RBM
from partita.data.console import printable
from partita.estimators import progress

X = np.random.default_rng(0).random((200, 6)) < 0.3


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def fit_into(stream, monkeypatch, **params):
    monkeypatch.setattr(sys, "stderr", stream)
    model = RBM(2, effort="fast", verbose=1, random_state=0, **params).fit(X)
    return model, stream.getvalue()


def assert_every_stage_is_shown(model, text):
    lines = re.findall(r"log p: [^\r\n]*", text)
    assert len(lines) == len(model.history_) > 1
    assert model.history_[0]["validation"] is not None
    for line, entry in zip(lines, model.history_, strict=True):
        for name in ("training", "validation"):
            assert name not in line if entry[name] is None else f"{name} {entry[name]:.2f}" in line
        assert entry["event"] in line


def test_a_log_file_gets_plain_lines_even_if_colour_is_forced(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    model, text = fit_into(io.StringIO(), monkeypatch)
    assert_every_stage_is_shown(model, text)
    assert not set(text) & {"\x1b", "\r"}
    assert "100%" in text
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_a_screen_gets_a_bar_that_needs_no_widgets(stream, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    model, text = fit_into(stream(), monkeypatch)
    assert_every_stage_is_shown(model, text)
    assert re.search(r"\r [1-9]\d%  .{30} \S+ left", text)
    assert "\x1b" not in text
    assert text.split("\r")[-1].startswith("n_components=2")  # The bar has gone.


def test_a_run_may_be_lengthened_as_it_goes(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    stage = {"training": -1.0, "validation": None, "event": "extended"}
    states = [
        SimpleNamespace(share_done=0.9, epochs=1.0, history=[]),
        SimpleNamespace(share_done=0.25, epochs=1.1, history=[stage]),
    ]
    assert list(progress.shown(iter(states))) == states
    assert re.search(
        r" 25%  epoch 1.1 +log p: training -1.00  extended\n\r 25%", sys.stderr.getvalue()
    )


def test_a_name_outside_the_consoles_encoding_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    RBM(2, n_iter=1, verbose=1).fit(pd.DataFrame({"a": X[:, 0], "é色": list("xyzw") * 50}))
    assert b"\xe9\\u8272" in sys.stderr.buffer.getvalue()


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(st.characters()), st.sampled_from(["ascii", "cp1252", "shift_jis", "utf-8"]))
def test_any_text_can_be_printed(text, encoding):
    shown = printable(f"<{text}\x1b\udcff>", SimpleNamespace(encoding=encoding))
    assert shown.encode(encoding).endswith(rb"\x1b\udcff>")


def test_a_run_of_one_stage_does_not_leave_the_log_silent(monkeypatch):
    monkeypatch.setattr("partita.training.run._SECONDS_PER_YIELD", 0.0)
    model, text = fit_into(io.StringIO(), monkeypatch, n_iter=1, batch_size=10)
    assert len(model.history_) == 1
    assert 4 <= len(re.findall(r"\d+%  epoch", text)) <= 6


@pytest.mark.parametrize("text", ["[bold]a[/bold] :smile:", "x" * 300])
def test_text_is_said_as_it_is(text, capsys):
    progress.say(text)
    assert capsys.readouterr().err == text + "\n"
