import io
import re
import sys

import numpy as np
import pytest
import rich.console

from partita import RBM
from partita.estimators import progress

X = np.random.default_rng(0).random((200, 6)) < 0.3


class Terminal(io.StringIO):
    def isatty(self):
        return True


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


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    model, text = fit_into(Terminal(), monkeypatch)
    assert_every_stage_is_shown(model, text)
    assert "left" in text
    assert text.rindex("\x1b[?25h") > text.rindex("\x1b[?25l")


def test_a_notebook_gets_a_bar_that_needs_no_widgets(monkeypatch):
    monkeypatch.setattr(rich.console, "_is_jupyter", lambda: True)
    monkeypatch.setattr("partita.training.loop._SECONDS_PER_YIELD", 0.0)
    model, text = fit_into(io.StringIO(), monkeypatch)
    assert_every_stage_is_shown(model, text)
    assert re.search(r"\r 5\d%  \[#+\.+\]", text)
    assert "\x1b" not in text


def test_a_run_of_one_stage_does_not_leave_the_log_silent(monkeypatch):
    monkeypatch.setattr("partita.training.loop._SECONDS_PER_YIELD", 0.0)
    model, text = fit_into(io.StringIO(), monkeypatch, n_iter=1, batch_size=10)
    assert len(model.history_) == 1
    assert 4 <= len(re.findall(r"\d+%  epoch", text)) <= 6


@pytest.mark.parametrize("text", ["[bold]a[/bold] :smile:", "x" * 300])
def test_text_is_said_as_it_is(text, capsys):
    progress.say(text)
    assert capsys.readouterr().err == text + "\n"
