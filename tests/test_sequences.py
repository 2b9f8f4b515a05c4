"""Alignments, from the file to contacts and mutants."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import partita
from partita import RBM, BoltzmannMachine
from partita.cli import app
from partita.data.files import read
from partita.estimators.exchange import export

LETTERS = np.array(list("ACDEFGHIKL"))


def family(n_rows=1500):
    """Twelve positions, of which the second and the tenth change together."""
    codes = np.random.default_rng(0).integers(10, size=(n_rows, 12))
    codes[:, 9] = np.where(np.arange(n_rows) % 5, 9 - codes[:, 1], codes[:, 9])
    return ["".join(row) for row in LETTERS[codes]]


def run(line, code=0):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


@pytest.fixture(autouse=True)
def _alignment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    target, *others = family()
    records = [f">target/21-34\n{target[:3]}mk{target[3:]}"]
    records += [f">s{n}\n{text[:3]}..{text[3:]}" for n, text in enumerate(others)]
    Path("a.a2m").write_text("\n".join(records))


def test_positions_carry_the_residue_numbers():
    assert list(read("a.a2m").X) == [f"pos{n}" for n in (21, 22, 23, *range(26, 35))]


@pytest.mark.parametrize("options", ["--model pairwise", "--n-components 32 --batch-size 32"])
def test_contacts_and_mutations(options):
    run(f"fit a.a2m -o m.npz --n-iter 30 --seed 0 -q {options}")
    run("contacts m.npz -o c.csv")
    pairs, model, target = pd.read_csv("c.csv"), partita.load("m.npz"), family()[0]
    assert pairs.iloc[0, :2].tolist() == [22, 32]
    assert pairs.strength[0] > 3 * pairs.strength[1]
    assert (pairs.j - pairs.i).min() == 5
    run("mutations m.npz a.a2m -o file.csv")
    run(f"mutations m.npz {target} -o text.csv")
    assert Path("file.csv").read_text() == Path("text.csv").read_text()
    effects = pd.read_csv("text.csv", index_col="mutant").effect
    assert len(effects) == 12 * 20
    energies = model.free_energy([target, f"{target[:3]}W{target[4:]}"])
    assert effects[f"{target[3]}26W"] == pytest.approx(energies[0] - energies[1], abs=1e-4)
    assert "neither a file nor" in run("mutations m.npz typo.fa -o x.csv", 1).stderr


def test_every_verb_takes_strings():
    rows, frame = family(), read("a.a2m").X
    rbm = RBM(6, n_iter=2, random_state=0).fit(frame)
    for verb in (rbm.score_samples, rbm.transform, rbm.pseudo_likelihood, rbm.free_energy):
        assert_allclose(verb(rows[:5]), verb(frame[:5]))
    assert_allclose(rbm.mutation_effects(rows[0]), rbm.mutation_effects(frame.iloc[0]))
    filled = rbm.impute("X" + rows[0][1:])
    assert filled[1:] == rows[0][1:]
    assert filled[0] in LETTERS
    assert [len(text) for text in rbm.gibbs(rows[:2])] == [12, 12]
    assert [len(text) for text in RBM(4, n_iter=1).fit(rows).sample(2)] == [12, 12]
    with pytest.raises(ValueError, match="has 11 positions, but the model has 12"):
        rbm.score([rows[0][1:]])


def test_the_exported_couplings_give_the_same_energy():
    model, text = BoltzmannMachine(n_iter=2, random_state=0).fit(family()), family()[0]
    export(model, "potts.dat")
    total = 0.0
    for kind, *words, value in map(str.split, Path("potts.dat").read_text().splitlines()):
        sites, letters = (words[:2], words[2:]) if kind == "J" else (words[:1], words[1:])
        total += float(value) * ([text[int(site)] for site in sites] == letters)
    assert total == pytest.approx(-model.free_energy(text)[0], abs=1e-4)


def test_sparsity_confines_units_to_few_sites():
    def sites(sparsity):
        rbm = RBM(12, hidden="drelu", sparsity=sparsity, n_iter=40, random_state=0).fit(family())
        weights = rbm.components_.reshape(12, 12, -1)[rbm.importance_.argmax()]
        squares = weights.var(axis=1)
        return squares / squares.sum()

    plain, usual, strong = (1 - sites(strength)[[1, 9]].sum() for strength in (0, "auto", 0.1))
    assert strong < 0.03
    assert strong < usual < plain / 3


def test_a_graph_and_inputs_on_the_command_line():
    Path("g.csv").write_text("pos22,pos32\npos21,pos26\n")
    run("fit a.a2m -o m.npz --n-iter 1 -q --model pairwise --graph g.csv --given pos21")
    model = partita.load("m.npz")
    assert model.encoding_.inputs == (0,)
    assert np.count_nonzero(np.abs(model.couplings_).reshape(12, 21, 12, 21).sum((1, 3))) == 4
    assert "one for each input" in run("info m.npz").stdout
