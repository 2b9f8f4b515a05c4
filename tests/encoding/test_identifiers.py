import datetime
import json
import uuid

import numpy as np
import pandas as pd
import pytest

from partita.encoding.encoding import Encoding

N = 300
RNG = np.random.default_rng(0)
DAYS = pd.Series(pd.date_range("2024-01-01 09:30", periods=28)[np.arange(N) % 28])
WORDS = ["".join(RNG.choice(list("abcdefghiklmnop"), 4 + i % 5)).title() for i in range(N)]


def visits(values, each):
    return RNG.permutation(np.repeat(np.array(values)[: N // each], each))


def with_gap(values, dtype):
    return pd.Series(values).astype(dtype).mask(np.arange(N) == 5)


def inferred(name, values, **options):
    return Encoding.infer(pd.DataFrame({name: values, "on": np.arange(N) % 2}), **options)


def named(cases):
    return pytest.mark.parametrize(("name", "values"), cases, ids=range(len(cases)))


FORMATS = [
    "%Y-%m-%d",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%m/%d/%y",
    "%Y/%m/%d %H:%M",
    "%Y-%m-%dT%H:%M:%SZ",
    "%b %d, %Y",
    "%d %B %Y",
    "%d-%b-%y",
    "%a, %d %b %Y %H:%M:%S",
    "%Y%m%d",
    "%m/%d/%Y %I:%M %p",
    "%d%b%Y",
    "%d. Januar %Y",
]
HASHES = RNG.integers(-(2**63), 2**63, N)
PHONES = RNG.integers(2 * 10**9, 10**10, N)
NAMES = [f"{first} {last}" for first, last in zip(WORDS, WORDS[::-1], strict=True)]
IDENTIFIERS = [
    *(("x", DAYS.dt.strftime(form)) for form in FORMATS),
    ("x", ["1/2/24", "1/3/24", None] * 100),
    ("x", DAYS.dt.date),
    ("x", DAYS.dt.to_period("D")),
    ("x", DAYS.astype("category")),
    ("x", pd.Categorical(["1.2.2024"] * N, ["9.1.2024", "1.2.2024"], ordered=True)),
    ("x", [datetime.datetime(2024, 1, 1 + i % 3) for i in range(N - 1)] + ["unknown"]),
    *(("x", with_gap(20240101 + np.arange(N) % 3, t)) for t in (float, "Int64", object)),
    *(("patient_id", with_gap(1000 + 7 * np.arange(N), t)) for t in (float, "Int64")),
    *(("x", with_gap(RNG.permutation(N), t)) for t in (float, "Int64")),
    *(("x", with_gap(HASHES, t)) for t in (float, "Int64", "string", "int64[pyarrow]")),
    ("x", HASHES.view(np.uint64)),
    ("x", PHONES),
    ("x", visits(PHONES, 5)),
    ("x", visits([f"+44{number}" for number in PHONES], 50)),
    ("x", visits([f"({n // 10**7}) 555-{n % 10**4:04d}" for n in PHONES], 20)),
    ("x", visits([f"{word}@example.org" for word in WORDS], 100)),
    *(("x", visits(NAMES, each)) for each in (2, 5, 10)),
    ("x", pd.Categorical(visits(NAMES, 3))),
    ("x", pd.Categorical(visits(range(1000, 2000), 6))),
    ("x", visits([f"P{i:04d}" for i in range(N)], 10)),
    ("x", visits([str(uuid.UUID(bytes=RNG.bytes(16))) for _ in range(N)], 6)),
    ("x", visits(RNG.integers(10**6, 10**7, N), 4)),
    ("x", visits(range(50_001, 60_000), 4)),
    ("team_lead", visits(NAMES, 5)),
    ("firstName", visits(WORDS, 20)),
    ("Patient No.", visits(range(N), 30)),
    ("order_number", visits(range(7, 7000, 13), 3)),
    *(("x", visits(WORDS, each)) for each in (3, 5)),
    ("x", visits([name.lower() for name in NAMES], 4)),
    ("x", visits([f"P{i:04d}" for i in range(N)], 15)),
    ("x", visits([f"@{word}" for word in WORDS], 10)),
    ("x", visits(["none", "ann@example.org"], 150)),
    ("x", visits([int(day) for day in DAYS.dt.strftime("%d%m%Y")], 30)),
    ("participant", visits(NAMES, 75)),
    ("model_id", visits([f"M{i:04d}" for i in range(N)], 3)),
    *((name, visits(range(N), 3)) for name in ("SUBJID", "id_client", "household", "Nr")),
    ("start_date", visits(range(45_000, 46_000), 30)),
]
COUNTRIES = ["Kenya", "Peru", *WORDS[:78], *NAMES[:20]]
PROPERTIES = [
    ("x", visits(COUNTRIES, 3)),
    ("x", pd.Categorical(visits(WORDS, 6))),
    ("state", visits([f"State {i}" for i in range(50)], 6)),
    ("product_type", visits(NAMES, 10)),
    ("group_id", visits([101, 102, 103], 100)),
    ("customer", visits(["new", "regular", "lapsed"], 100)),
    ("x", visits([f"marker{i}" for i in range(10, 20)], 30)),
    ("x", visits(["January", "May", "March"], 100)),
    ("x", visits(["0-9999", "10000-19999", "20000-49999"], 100)),
    ("x", pd.cut(RNG.random(N), 30)),
    ("date", RNG.integers(7, size=N)),
    ("year", np.arange(1725, 2025)),
    ("x", visits(range(1950, 2025), 4)),
    ("x", RNG.lognormal(15, 2, N).astype(int)),
    ("x", RNG.integers(100_000, 900_000, N)),
    ("x", RNG.normal(101_300, 15, N).astype(int)),
    ("x", RNG.integers(100, 999, N) * 10**7),
    ("x", RNG.lognormal(42, 0.5, N)),
    ("revenue", PHONES),
    ("visits_per_patient", RNG.poisson(40, N)),
    ("sales to date", RNG.poisson(400, N)),
    ("paid", RNG.integers(1000, size=N)),
    ("x", visits(["Ohio", "Texas", *NAMES], 5)),
    ("x", visits(sorted({word[:3].upper() for word in WORDS}), 3)),
    ("x", [*visits(WORDS, 4)[:240], *["Common"] * 60]),
    ("x", visits(["20-20-20", "14-35-14", "10-26-46"], 100)),
    ("x", visits([f"SKU{i:03d}" for i in range(N)], 30)),
    *((name, visits(WORDS, 4)) for name in ("breed", "airport")),
    ("order", visits(WORDS, 10)),
    ("stimulus", visits([f"s{i}" for i in range(N)], 10)),
    *((name, RNG.poisson(30, N)) for name in ("student", "case", "address")),
]


@named(IDENTIFIERS)
def test_identifiers_and_dates_leave_only_their_name(name, values):
    assert inferred(name, values).to_dict() == inferred(name, 0, visible={0: "ignore"}).to_dict()
    overruled = inferred(name, values, visible={name: "categorical"})
    X = pd.DataFrame({name: values, "on": 0})
    assert np.nansum(overruled.encode(X)) == X[name].notna().sum()


@named(PROPERTIES)
def test_measurements_and_categories_are_modelled(name, values):
    assert "ignore" not in inferred(name, values).kinds


def test_a_common_placeholder_hides_no_names():
    X = pd.DataFrame({"x": [*["unknown"] * 3000, *NAMES[:40] * 2], "on": 1})
    assert Encoding.infer(X).kinds[0] == "ignore"


def test_arrays_have_identifiers_too():
    X = np.c_[np.arange(N), HASHES, 20240101 + np.arange(N) % 9, np.arange(N) % 3]
    for table in (X, X.astype(object), X[RNG.random(N) < 0.8]):
        assert Encoding.infer(table).kinds == ["ignore", "ignore", "ignore", "categorical"]


def test_counts_do_not_hide_an_identifier_or_make_one_of_a_listed_category():
    X = pd.DataFrame({"x": WORDS[:50], "row": range(50), "country": COUNTRIES[:50]})
    encoding = Encoding.infer(X, counts=np.full(50, 99))
    assert encoding.kinds == ["ignore", "ignore", "categorical"]
    assert json.dumps(encoding.to_dict()).count(WORDS[0]) == 1


def test_public_tables_lose_no_column(data_dir):
    paths = [*data_dir.glob("tables/*.csv"), *data_dir.glob("files/*.csv")]
    assert paths
    for path in paths:
        table = pd.read_csv(path, na_values="?")
        for rows in (table, table.sample(100, random_state=0)):
            assert "ignore" not in Encoding.infer(rows).kinds, path.name
