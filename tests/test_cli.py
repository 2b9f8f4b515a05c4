import inspect
import json
import os
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from typer.testing import CliRunner

import partita
from partita import RBM
from partita.cli import app
from partita.cli.hyperparameters import Hyperparameters
from partita.cli.options import Compute
from partita.data.files import read
from partita.training.run import Run

PARAMETERS = truth.random_parameters(6, 3)
X = truth.clustered_rows(60, 6)
LOG_P = truth.log_probabilities(*PARAMETERS)
FIT = "fit x.npy -o new.npz --n-components 3 --n-iter 20"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    RBM.from_weights(*PARAMETERS).save("m.npz")


def run(line, code=0, charset="utf-8"):
    result = CliRunner(charset).invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def answer(line):
    return json.loads(run(f"{line} --json").stdout, parse_constant=pytest.fail)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def write_table():
    table = pd.DataFrame(np.array(["no", "yes"])[X[:, :2]], columns=["[/bold]", "vote"])
    table["size"] = np.array(["<=1", "2", "many"])[X[:, 2] + X[:, 3]]
    table["age"] = np.random.default_rng(0).normal(40, 5, len(X)).round(2)
    table.loc[::7, "vote"] = table.loc[3::9, "size"] = None
    table.to_csv("t.csv", index=False, na_rep="?")
    return table


def test_every_parameter_is_an_option():
    options = {field.name for group in (Hyperparameters, Compute) for field in fields(group)}
    assert set(inspect.signature(RBM).parameters) - options == {"verbose", "checkpoint"}


def test_fit_is_the_estimator_and_keeps_log_z():
    np.save("v.npy", X[:9])
    options = "--seed 4 -k 2 --l2 1e-3 --centered false --batch-size auto --valid v.npy"
    result = answer(f"{FIT} {options}")
    expected = RBM(3, n_iter=20, random_state=4, k=2, l2=1e-3, centered=False).fit(X, X_val=X[:9])
    assert_array_equal(partita.load("new.npz").components_, expected.components_)
    log_z = answer("info new.npz")["log_partition"]
    assert log_z == result["log_partition"]
    assert log_z["value"] == pytest.approx(truth.log_z(*truth.parameters_of(expected)), abs=1e-5)
    assert set(contents()) == {"x.npy", "v.npy", "m.npz", "new.npz"}
    assert "epoch" in run(f"{FIT} --force").stderr
    assert not run(f"{FIT} --force --quiet").stderr


def test_column_types_and_reader_options():
    write_table().to_csv("t.txt", sep="\t", decimal=",", index=False, encoding="utf-16")
    reader = r"--sep '\t' --decimal , --encoding utf-16 --header --drop size"
    run(f"fit t.txt -o t.npz --n-iter 1 {reader} --visible categorical --visible 2=gaussian")
    kinds = {"[/bold]": "categorical", "vote": "categorical", "age": "gaussian"}
    assert answer("info t.npz")["columns"] == kinds
    assert "[/bold]" in run("info t.npz").stdout


def test_pairwise_model():
    assert (
        answer("fit x.npy -o p.npz --model pairwise --n-iter 5")["estimator"] == "BoltzmannMachine"
    )
    np.save("all.npy", truth.bits(6))
    run("score p.npz all.npy -o rows.npy")
    assert np.exp(np.load("rows.npy")).sum() == pytest.approx(1, abs=1e-5)
    assert "has no transform" in run("transform p.npz x.npy -o h.npy", 1).stderr


def test_classifier_is_described():
    partita.RBMClassifier(3, n_iter=1, random_state=0).fit(X[:, 1:], X[:, 0]).save("c.npz")
    assert answer("info c.npz")["estimator"] == "RBMClassifier"


def test_score_rows_and_comparison():
    flat = [0 * part for part in PARAMETERS]
    RBM.from_weights(*flat).save("flat.npz")
    result, rows = answer("score m.npz x.npy -o s.csv --against flat.npz"), LOG_P[truth.numbers(X)]
    assert result["lower"] == result["upper"] == result["log_likelihood"]
    assert result["log_likelihood"] == pytest.approx(rows.mean())
    assert result["row_stderr"] == pytest.approx(rows.std(ddof=1) / len(rows) ** 0.5)
    assert result["difference"]["value"] == pytest.approx(rows.mean() + 6 * np.log(2))
    assert (result["better"], result["mean_over_binarisations"]) == ("m.npz", False)
    assert_allclose(pd.read_csv("s.csv")["log_likelihood"], rows, rtol=1e-6)


def test_copies_of_a_sequence_move_neither_score_nor_report():
    letters = np.random.default_rng(0).choice(list("ACGT"), (30, 12), p=[0.5, 0.3, 0.1, 0.1])
    sequences = ["".join(row) + "\n" for row in letters] + ["T" * 12 + "\n"]
    Path("once.aln").write_text("".join(sequences))
    Path("often.aln").write_text("".join(sequences + sequences[-1:] * 200))
    for name, size in ("a", 2), ("b", 3):
        run(f"fit once.aln -o {name}.npz --n-iter 2 --n-components {size} --seed 0")
    once, often = (answer(f"score a.npz {n}.aln --against b.npz") for n in ("once", "often"))
    assert often["log_likelihood"] == pytest.approx(once["log_likelihood"])
    assert often["difference"]["value"] == pytest.approx(once["difference"]["value"], abs=1e-6)
    unweighted = partita.load("a.npz").score(read("often.aln").X)
    assert unweighted < once["log_likelihood"] - 1
    run("report a.npz often.aln -o r.html")
    assert f"scores {once['log_likelihood']:.2f} nats per row" in Path("r.html").read_text()


def test_grey_scores_are_labelled():
    np.save("grey.npy", X * 0.7)
    assert answer("score m.npz grey.npy")["mean_over_binarisations"]
    assert "binarisations" in run("score m.npz grey.npy").stdout


def test_logz():
    exact = truth.log_z(*PARAMETERS)
    assert answer("logz m.npz -o kept.npz")["value"] == pytest.approx(exact)
    assert answer("info kept.npz")["log_partition"]["method"] == "exact"
    checked = answer("logz m.npz --method ais --data x.npy --tol 0.05")
    assert checked["reliable"]
    assert checked["value"] == pytest.approx(exact, abs=0.05)
    single = answer("logz m.npz --n-chains 500 --n-steps 50 --seed 0")
    assert not single["reliable"]
    assert single["value"] == pytest.approx(exact, abs=0.1)


def test_infinite_bounds_are_null(monkeypatch):
    estimate = partita.Estimate(1.0, 0.1, 0.5, np.inf, "ais", False)
    monkeypatch.setattr(RBM, "log_partition", lambda *_, **__: estimate)
    assert answer("logz m.npz")["upper"] is None
    assert "not reliable" in run(FIT).stderr


def test_sample_given_a_column():
    assert answer("sample m.npz -n 4000 -o s.npy --given 0=1 --seed 0")["diagnostics"]["mixed"]
    conditional = np.exp(LOG_P[32:]) / np.exp(LOG_P[32:]).sum()
    assert truth.fits_distribution(truth.numbers(np.load("s.npy")) - 32, conditional)
    run("sample m.npz -o a.npy")
    run("sample m.npz -o b.npy")
    assert not np.array_equal(np.load("a.npy"), np.load("b.npy"))


def test_transform_of_converted_weights():
    run("convert m.npz -o m.mat --to deeplearntoolbox")
    run("transform m.mat x.npy -o h.csv")
    expected = expit(X @ PARAMETERS[0] + PARAMETERS[2])
    assert_allclose(np.loadtxt("h.csv", delimiter=","), expected, rtol=1e-6)


def test_tables_keep_their_labels_and_known_cells():
    table = write_table()
    run("fit t.csv -o t.npz --n-components 3 --n-iter 5 --seed 0")
    for options, copies in ("", 1), ("--draws 3 --seed 0", 3):
        run(f"impute t.npz t.csv -o filled.csv --force {options}")
        filled, known = pd.read_csv("filled.csv"), pd.concat([table] * copies, ignore_index=True)
        assert not filled.isna().any(axis=None)
        assert ((filled == known) | known.isna()).all(axis=None)
    run("impute t.npz t.csv -o p.csv --probabilities")
    assert_allclose(pd.read_csv("p.csv").filter(like="size=").sum(axis=1), 1, rtol=1e-5)
    run("sample t.npz -o s.csv --given size=<=1 --given age=41.5")
    assert pd.read_csv("s.csv")[["size", "age"]].drop_duplicates().values.tolist() == [
        ["<=1", 41.5]
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit x.npy -o m.npz", "--force"),
        ("fit x.npy -o x.npy --force", "also an input"),
        ("fit m.npz:weights -o m.npz --force", "also an input"),
        ("fit x.npy -o n.npz --checkpoint x.npy --force", "also an input"),
        ("fit x.npy -o absent/m.npz", "no folder"),
        ("fit '[/red].csv' -o m.npz --force", "[/red].csv: No such file"),
        ("fit x.npy -o n.npz --n-components many", "n_components must be"),
        ("fit x.npy -o n.npz --visible age=gaussian", "no column 'age'"),
        ("fit x.npy -o n.npz --model pairwise --n-components 3", "not take --n-components"),
        ("fit x.npy -o n.npz --resume", "no run"),
        ("fit x.npy -o m.npz --resume", "does not record a finished run"),
        ("fit x.npy -o n.npz --checkpoint n.npz", "a file of its own"),
        ("fit x.npy -o n.npz --checkpoint m.npz --resume", "not a checkpoint"),
        ("score x.npy x.npy", "not a readable model"),
        ("score m.npz x.npy --drop 0", "5 features"),
        ("sample m.npz -o s.xlsx", "must end in"),
        ("sample m.npz -o s.csv --given 1", "COLUMN=VALUE"),
        ("impute m.npz x.npy -o f.csv --draws 2 --probabilities", "not both"),
        ("convert m.npz -o m.h5 --to hinton", "must end in .mat"),
        ("fit x.npy -o n.npz --scheduler unused", "partita[dask]"),
    ],
)
def test_a_failure_is_one_message_and_changes_nothing(line, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    before, result = contents(), run(line, 1)
    assert words in result.stderr
    assert (result.stdout, result.stderr.count("\n"), contents()) == ("", 1, before)


class Killed(BaseException):
    """Like SIGKILL, it is met by no handler."""


@pytest.mark.parametrize("moment", ["fit", "save", "log_partition", None])
def test_resume_remembers_the_options(moment, monkeypatch):
    def die(*_, **__):
        raise Killed

    np.save("v.npy", X[:9])
    line = f"{FIT} --drop 1 --valid v.npy --seed 1"
    run(line.replace("new.npz", "unbroken.npz"))
    if moment is None:
        run(line)
    else:
        with monkeypatch.context() as patch:
            patch.setattr(RBM, moment, die)
            with pytest.raises(Killed):
                run(line)
        assert [path.name for path in Path().glob("new.npz.*")] == ["new.npz.checkpoint"]
    assert "--n-iter was 20" in run("fit x.npy -o new.npz --resume --n-iter 2", 1).stderr
    assert answer("fit x.npy -o new.npz --resume")["log_partition"]["method"] == "exact"
    weights = [partita.load(name).components_ for name in ("new.npz", "unbroken.npz")]
    assert_array_equal(*weights)
    assert not list(Path().glob("new.npz.*"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("cell.npy", "other data"),
        ("narrow.npy", "other data"),
        ("x.npy --valid cell.npy", "other validation rows"),
        ("x.npy --drop 2", "--drop was ['1']"),
        ("x.npy --seed 2", "--random-state was 1"),
        ("x.npy --l1 0.1", "--l1 was not given"),
    ],
)
def test_resume_vouches_only_for_the_same_run(words, cause):
    np.save("cell.npy", X ^ np.eye(*X.shape, 5, X.dtype))
    np.save("narrow.npy", X[:, :4])
    np.save("moved.npy", X)
    run(f"{FIT} --drop 1 --valid moved.npy --seed 1")
    before = contents()
    assert b"moved.npy" not in before["new.npz"]
    assert cause in run(f"fit {words} -o new.npz --resume", 1).stderr
    same = "fit moved.npy -o new.npz --resume --n-jobs 1 --valid x.npy --n-iter 20"
    assert "has finished" in run(same).stderr
    assert contents() == before


def test_resume_tells_tables_apart():
    table = write_table()
    run("fit t.csv -o t.npz --n-iter 1")
    run("fit t.csv -o t.npz --resume")
    table.replace({"many": "3"}).to_csv("t.csv", index=False, na_rep="?")
    assert "other data" in run("fit t.csv -o t.npz --resume", 1).stderr


@pytest.fixture
def ctrl_c(monkeypatch):
    """Run a command that is stopped early in its training."""

    def interrupted(*arguments, train=Run.train, **keywords):
        yield next(train(*arguments, **keywords))
        raise KeyboardInterrupt

    def stopped(line):
        with monkeypatch.context() as patch:
            patch.setattr(Run, "train", interrupted)
            run(line, 130)

    return stopped


@pytest.mark.parametrize("option", ["--no-checkpoint", "--checkpoint own"])
def test_a_stopped_model_is_not_passed_off_as_finished(option, ctrl_c):
    ctrl_c(f"{FIT} {option}")
    assert "--checkpoint" in run("fit x.npy -o new.npz --resume", 1).stderr


def test_a_checkpoint_of_its_own_replaces_only_its_own_output(ctrl_c):
    ctrl_c(f"{FIT} --checkpoint own")
    assert "--force" in run("fit x.npy -o m.npz --resume --checkpoint own", 1).stderr
    assert answer("fit x.npy -o new.npz --resume --checkpoint own")["n_iter"] == 20
    assert not Path("own").exists()


def test_a_second_run_is_refused_until_the_first_is_killed():
    code = (
        "import partita.cli as cli; "
        "cli.fit._trained = lambda *_: (print(flush=True), input()); cli.main()"
    )
    command = [sys.executable, "-c", code, *FIT.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.readline()
        before = contents()
        for line in (
            f"{FIT} --force",
            f"{FIT} --resume",
            f"{FIT} --no-checkpoint",
            "fit x.npy -o other.npz --checkpoint new.npz.checkpoint --force",
            "convert m.npz -o new.npz",
        ):
            assert "Another run is writing" in run(line, 1).stderr
        assert contents() == before
        first.kill()
    assert answer("fit x.npy -o new.npz --resume")["n_iter"] == 20
    assert set(contents()) == {"x.npy", "m.npz", "new.npz"}


def test_names_outside_the_consoles_encoding():
    table = pd.DataFrame({"a": X[:, 0], "色": np.array(["赤", "青", "é"])[X[:, 1] + X[:, 2]]})
    table.to_csv("t.csv", index=False)
    assert r"\u8272" in run("fit t.csv -o t.npz --n-iter 1", charset="cp1252").stdout
    assert r"\u8272" in run("info t.npz", charset="cp1252").stdout
    assert r"\u9ed2" in run("sample t.npz -o s.csv --given 色=黒", 1, "cp1252").stderr


def test_ctrl_c_keeps_a_model_and_can_be_resumed(ctrl_c):
    line = "fit x.npy -o new.npz --n-components 3 --n-iter 500"
    ctrl_c(line)
    stopped = answer("info new.npz")
    assert stopped["n_iter"] < 500
    assert "--resume" in run(line, 1).stderr
    np.save("other.npy", 1 - X)
    assert "data" in run("fit other.npy -o new.npz --resume", 1).stderr
    run("fit x.npy -o new.npz --resume")
    unbroken = RBM(3, n_iter=500, random_state=stopped["random_state"]).fit(X)
    assert_array_equal(partita.load("new.npz").components_, unbroken.components_)


@pytest.mark.parametrize("visible", ["auto", {1: "categorical"}, ["binary", "categorical"] * 3])
def test_resume_from_a_checkpoint_alone(visible):
    rbm = RBM(2, n_iter=3, visible=visible, checkpoint="new.npz.checkpoint").fit(X)
    run("fit x.npy -o new.npz --resume")
    assert_array_equal(partita.load("new.npz").components_, rbm.components_)


def test_report():
    run("report m.npz x.npy -o r.html --train x.npy --title Clusters")
    assert "Clusters" in Path("r.html").read_text("utf-8")


def test_demo_agrees_with_itself_and_spares_an_earlier_picture():
    Path("partita-demo.png").write_text("mine")
    result = answer("demo")
    assert result["exact"]["value"] == pytest.approx(result["ais"]["value"], abs=0.1)
    assert result["exact"]["value"] > -22  # Independent pixels get about -25.
    assert Path("partita-demo.png").read_text() == "mine"
    assert Path("partita-demo-2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("spec", "n_features"),
    [
        ("WW_domain_MSA.fasta", 31),
        ("805_SNP_1000G_real.hapt.zip --drop 0 --drop 1", 805),
        ("example15.mat --transpose", 15),
        ("20news_w100.mat --transpose", 100),
        ("mnist_uint8_subset.mat:train_x --no-transpose --scale 255", 784),
        ("house-votes-84.csv", 17),
        ("soybean-large.csv", 36),
    ],
)
def test_real_files_train(data_dir, spec, n_features):
    os.symlink(data_dir / "files", "files")
    result = answer(f"fit files/{spec} -o real.npz --n-iter 1 --n-components 4 --seed 0")
    assert result["n_features"] == n_features
    assert result["log_partition"]["method"] == "exact"
