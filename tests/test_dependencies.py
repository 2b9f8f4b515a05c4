"""A quick use of every dependency, which CI also runs on their oldest allowed releases."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import truth
from sklearn.model_selection import cross_val_score
from typer.testing import CliRunner

import partita
from partita import RBM, RBMClassifier
from partita.cli import app
from partita.data.files import read, write

X = truth.clustered_rows(60, 6)
BRIEF = "--n-components 3 --n-iter 2 --seed 0"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_help():
    assert "--resume" in run("fit --help")


@pytest.mark.parametrize("suffix", ["npy", "mat", "h5", "csv", "parquet"])
def test_a_matrix_in_each_format(suffix):
    write(f"x.{suffix}", X)
    run(f"fit x.{suffix} -o m.npz {BRIEF}")
    assert "m.npz" in run(f"fit x.{suffix} -o m.npz --resume")
    expected = RBM(3, n_iter=2, random_state=0).fit(X).components_
    np.testing.assert_array_equal(partita.load("m.npz").components_, expected)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_with_gaps(suffix):
    table = pd.DataFrame({"vote": np.array(["no", "yes"])[X[:, 0]], "size": X[:, 1:].sum(axis=1)})
    table["mass"] = np.random.default_rng(0).normal(40, 5, len(X)).round(2)
    table.loc[::7, "vote"] = None
    write(f"t.{suffix}", table)
    run(f"fit t.{suffix} -o m.npz --hidden relu {BRIEF}")
    run(f"impute m.npz t.{suffix} -o filled.{suffix}")
    assert set(read(f"filled.{suffix}").X["vote"]) == {"no", "yes"}


def test_an_alignment_and_its_report():
    letters = np.random.default_rng(0).choice(list("ACGT"), (40, 5))
    Path("a.fasta").write_text("".join(f">s{i}\n{''.join(row)}\n" for i, row in enumerate(letters)))
    assert json.loads(run(f"fit a.fasta -o m.npz {BRIEF} --json"))["n_features"] == 5
    run("report m.npz a.fasta -o r.html --effort fast")
    assert "<img" in Path("r.html").read_text("utf-8")


def test_sparse_rows_in_cross_validation():
    model = RBMClassifier(3, n_iter=2, random_state=0)
    sparse, dense = (
        cross_val_score(model, rows, X[:, 0], cv=2, scoring="neg_log_loss", error_score="raise")
        for rows in (scipy.sparse.csr_array(X[:, 1:]), X[:, 1:])
    )
    np.testing.assert_allclose(sparse, dense, rtol=1e-4)


def test_annealing_on_a_cluster():
    distributed = pytest.importorskip("distributed")
    RBM.from_weights(*truth.random_parameters(6, 3)).save("m.npz")
    line = "logz m.npz --method ais --json"
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        assert run(f"{line} --scheduler {cluster.scheduler_address}") == run(line)
