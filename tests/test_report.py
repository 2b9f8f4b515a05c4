import math
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import sparse, stats
from sklearn.datasets import load_digits

from partita import RBM, Diagnostics, Estimate, UnreliableEstimateError, plot
from partita.encoding.encoding import Encoding
from partita.plot.numeric import Weighted
from partita.report import measures, verdicts, write_report
from partita.report.findings import examine
from partita.report.misfits import misfits


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            self.images[dict(attrs)["alt"]] = dict(attrs)["src"]

    def handle_data(self, data):
        self.text += data


class WithoutUnits:
    """An estimator with only the shared verbs."""

    def __init__(self, model):
        self.__dict__.update(encoding_=model.encoding_, settings_={}, history_=[], fit=model.fit)
        for verb in ("score_samples", "log_partition", "sample", "gibbs", "__sklearn_tags__"):
            setattr(self, verb, getattr(model, verb))


def bits(n_rows, width, seed=0, p=0.5):
    return (np.random.default_rng(seed).random((n_rows, width)) < p).astype(np.uint8)


def remembering(patterns, strength):
    """A mixture with one mode at each pattern."""
    weights = strength * (2.0 * patterns.T - 1)
    alone = np.logaddexp(0, weights).sum(axis=0) - patterns.shape[1] * np.log(2)
    return RBM.from_weights(weights, np.zeros(len(weights)), 4 - alone, random_state=0)


def judged(model, X, training_rows=None):
    return {each.topic: each for each in examine(model, X, training_rows).verdicts}


@pytest.fixture(scope="module")
def sound():
    """A model with two independent sets of its own samples."""
    model = remembering(bits(3, 30), 1.5)
    return model, model.sample(400, random_state=1), model.sample(400, random_state=2)


def test_the_true_model_passes_every_check(sound):
    found = judged(*sound)
    assert [each.status for each in found.values()] == ["good"] * 7
    assert f"{sound[0].score(sound[1]):.2f} nats per row" in found["Likelihood"].detail


def test_a_model_that_memorised_noise_is_caught():
    training = bits(6, 80)
    found = judged(remembering(training, 5.0), bits(100, 80, seed=1), training)
    assert found["Likelihood"].headline == "Worse than independent columns"
    assert found["Overfitting"].status == found["Copying"].status == "warning"


def test_independent_columns_gain_nothing_and_their_natural_copies_are_not_flagged():
    model = RBM.from_weights(np.zeros((5, 4)), np.full(5, -2.0), np.zeros(4))
    X = model.sample(500, random_state=1)
    found = examine(model, X)
    assert (found.distances.samples.values == 0).mean() > 0.95
    assert {each.topic: each.status for each in found.verdicts} == {
        "Likelihood": "warning",
        "Overfitting": "unknown",
        "Fit": "good",
        "log Z": "good",
        "Mixing": "good",
        "Copying": "good",
        "Hidden units": "warning",
    }


@pytest.mark.parametrize(("n_flips", "status"), [(0, "warning"), (2, "warning"), (20, "good")])
def test_a_tenth_of_samples_being_near_copies_is_noticed(n_flips, status):
    training, samples = bits(500, 80), bits(1000, 80, seed=1)
    samples[:100] = training[:100] ^ (np.arange(80) < n_flips)
    distances = measures.neighbours(
        Encoding.infer(training), Weighted.of(training), samples, Weighted.of(samples)
    )
    assert verdicts.copying(distances, True).status == status


def test_training_rows_are_not_passed_off_as_held_out(sound):
    model, _, training = sound
    found = judged(model, training[:200].copy(), training)
    assert "trained on" in found["Likelihood"].headline
    assert found["Likelihood"].status == found["Overfitting"].status == "unknown"


@pytest.mark.parametrize(
    ("n_iter", "last", "status"), [(9, -10.5, "good"), (9, -16, "warning"), ("auto", -16, "good")]
)
def test_overfitting_is_read_from_the_stage_that_was_kept(n_iter, last, status):
    model = remembering(bits(1, 4), 1.0).set_params(n_iter=n_iter)
    model.history_ = [
        {"epoch": 1, "training": -11, "validation": -11.2},
        {"epoch": 9, "training": -10, "validation": last},
    ]
    training_rows = measures.Scores(Weighted(np.full(9, -10.0), np.ones(9)), Estimate.exact(0.0))
    assert verdicts.overfitting(model, training_rows, None, baseline=-20).status == status


@pytest.mark.parametrize(("above", "status"), [(0.5, "good"), (math.inf, "unknown")])
def test_an_unsettled_log_z_gives_bounds(sound, monkeypatch, above, status):
    model, X, training = sound
    true, score = model.log_partition().value, model.score(X)
    estimate = Estimate(true, 1.0, true - 1, true + above, "ais", False)

    def fail(rows):
        error = UnreliableEstimateError(estimate, score - above, score + 1)
        error.log_masses = -model.free_energy(rows)
        raise error

    monkeypatch.setattr(model, "score_samples", fail)
    found = judged(model, X, training)
    assert (found["log Z"].status, found["Likelihood"].status) == ("warning", status)
    assert f"{score + 1:.2f} nats" in found["Likelihood"].detail
    assert found["Overfitting"].status == "good"


@pytest.mark.parametrize(
    ("r_hat", "share", "status"),
    [(1.01, 0.1, "good"), (1.4, 0.1, "warning"), (1.4, 1.0, "good"), (1.01, 0.0, "warning")],
)
def test_mixing_warns_unless_the_shares_are_vouched_for(r_hat, share, status):
    diagnostics = Diagnostics("gibbs", 3.0, r_hat, independent_share=share)
    assert verdicts.mixing(diagnostics).status == status


def test_a_checked_annealed_estimate_is_trusted():
    verdict = verdicts.partition(Estimate(5.0, 0.01, 4.97, 5.03, "ais", True))
    assert verdict.status == "good"
    assert "between 4.97 and 5.03" in verdict.detail


def test_the_baseline_is_a_density_in_the_users_terms():
    size = np.random.default_rng(0).normal(50, 9, 40)
    training = pd.DataFrame({"kind": list("aabc") * 10, "on": [1, 0, 0, 0] * 10, "size": size})
    rows = pd.DataFrame({"kind": ["a", None], "on": [0, 1], "size": [44.0, np.nan]})
    first = np.log(20.5 / 41.5 * 30.5 / 41) + stats.norm(size.mean(), size.std()).logpdf(44)
    found = measures.independent_scores(
        Encoding.infer(training, {"size": "gaussian"}), Weighted.of(training), rows
    )
    seen = np.log1p(-0.0024)  # Each of the first two columns keeps 0.1 / 41 for unseen values.
    np.testing.assert_allclose(found, [first + 2 * seen, np.log(10.5 / 41) + seen])


def test_each_numeric_column_gets_a_histogram(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 30, 300),
            "pay": rng.lognormal(size=300),
            "on": rng.random(300) < 0.5,
        }
    )
    model = RBM(2, n_iter=2, random_state=0).fit(X)
    write_report(model, X, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert [f'alt="{name}."' in page for name in X] == [True, True, False]
    shares, edges, _ = plot.histogram(model, X, "age", Figure().subplots()).patches[0].get_data()
    np.testing.assert_allclose(edges, np.arange(17.5, 30))
    np.testing.assert_allclose(shares, np.bincount(X.age)[18:] / 300)


def test_names_and_labels_stay_text_on_a_self_contained_page(tmp_path):
    rng, name, label = np.random.default_rng(0), "<script>$\\x{$", '<a href="b">&amp; 雪'
    X = pd.DataFrame({name: rng.choice([label, "b", "c"], 80), "size": rng.normal(size=80)})
    X.loc[::9, name] = None
    model = RBM(2, n_iter=2, validation_fraction=0.2, random_state=0).fit(X)
    X.loc[:60, name] = label  # Now it is a misfit, and so is listed.
    found = write_report(model, X, tmp_path / "r.html", title="<i>{title}")
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "a", "i", "link"}
    for text in (f"{name}={label}", "<i>{title}", "never trained", *(v.headline for v in found)):
        assert text in page.text
    assert "Learning curve." in page.images
    assert all(source.startswith("data:image/png") for source in page.images.values())


def test_pictures_suit_the_data(tmp_path):
    def titles(model, X):
        write_report(model, X, tmp_path / "r.html")
        return set(Page(tmp_path / "r.html").images)

    digits, model = sparse.csr_array(load_digits().data[:200] > 7), remembering(bits(2, 64), 1.0)
    assert {"Data.", "Samples.", "Filters."} <= titles(model, digits)
    shared = {"Principal components.", "Moments.", "Nearest rows.", "Mixing."}
    shared.add("Triplet correlations.")
    assert titles(WithoutUnits(model), bits(200, 64)) == shared | {"Active units."}
    letters = pd.DataFrame(np.random.default_rng(0).choice(list("ACGT"), (60, 5)))
    own = {"Unit 0.", "Contact map."}
    assert titles(RBM(1, n_iter=1, random_state=0).fit(letters), letters) == shared | own


def test_whole_weights_equal_repeated_rows(sound):
    model, X, training = sound[0], sound[1][:90].astype(int), sound[2][:90].astype(int)
    counts, training_counts = X[:, 0] * 3 + X[:, 1], training[:, 2] * 4 + training[:, 3]
    weighted = examine(model, X, training, counts, training_counts).verdicts
    repeated = examine(model, X.repeat(counts, 0), training.repeat(training_counts, 0)).verdicts

    def without_row_counts(verdict):
        return re.sub(r"\d+ (training )?rows", "", " ".join(verdict))

    assert list(map(without_row_counts, weighted)) == list(map(without_row_counts, repeated))
    assert weighted[0].detail != judged(model, X, training)["Likelihood"].detail


def test_the_page_shows_weighted_scores_and_frequencies(tmp_path):
    X = pd.DataFrame({"kind": ["cat"] * 30 + ["dog"] * 10, "on": [0, 1] * 20})
    model, weights = RBM(2, n_iter=2, random_state=0).fit(X), np.r_[[0.1] * 30, [0.7] * 10]
    write_report(model, X, tmp_path / "r.html", sample_weight=weights)
    text = Page(tmp_path / "r.html").text
    assert f"{np.average(model.score_samples(X), weights=weights):.2f} nats per row" in text
    assert "kind=dog0.7" in text
    for options, message in [
        ({"sample_weight": weights[1:]}, "40 rows"),
        ({"sample_weight": -weights}, "negative"),
        ({"training_weight": weights}, "needs training_rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            write_report(model, X, tmp_path / "r.html", **options)


def test_neither_the_page_nor_the_model_file_names_anyone(tmp_path):
    X = pd.DataFrame(
        {
            "who": [f"secret{i // 8}@example.org" for i in range(80)],
            "ward": pd.Categorical(["east", "west", "north", "east"] * 20).add_categories("secret"),
            "on": [0, 1] * 40,
        }
    )
    model = RBM(2, n_iter=2, random_state=0).fit(X)
    model.save(tmp_path / "m.npz")
    write_report(model, X, tmp_path / "r.html")
    assert "ward=north" in Page(tmp_path / "r.html").text
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())


def test_a_failure_leaves_the_old_page_whole(sound, tmp_path):
    path = tmp_path / "r.html"
    path.write_text("old")
    with pytest.raises(ValueError, match="features"):
        write_report(sound[0], bits(9, 3), path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_model_that_gets_silence_wrong_is_told_so(tmp_path):
    rng = np.random.default_rng(0)
    X = (rng.random((4000, 12)) < 0.25) & (rng.random((4000, 1)) < 0.7)
    X[:, :6] |= (rng.random((4000, 1)) < 0.05) & (rng.random((4000, 6)) < 0.9)
    means_alone = RBM.from_weights(np.zeros((12, 1)), stats.logistic.ppf(X.mean(axis=0)), [0])
    found = {each.topic: each for each in write_report(means_alone, X, tmp_path / "r.html")}
    assert found["Fit"].status == "warning"
    assert found["Fit"].detail.startswith("Rows with 0 active units")
    assert {"Contact map.", "Active units.", "Triplet correlations."} < set(
        Page(tmp_path / "r.html").images
    )


@pytest.mark.parametrize("n_rows", [30, 3000])
def test_sampling_noise_is_no_misfit(n_rows):
    encoding, rates = Encoding.uniform("binary", 40), np.geomspace(0.001, 0.5, 40)

    def alarms(shift):
        return sum(
            bool(misfits(encoding, *(Weighted.of(1.0 * bits(*args)) for args in pair)))
            for seed in range(100)
            for pair in [((n_rows, 40, seed, rates + shift), (1000, 40, seed + 100, rates))]
        )

    assert alarms(0) <= 4  # One is expected.
    assert alarms(0.6 * (np.arange(40) == 20)) > 90
