"""``partita impute`` changes nothing but the gaps."""

import codecs
import csv
import gzip
import io
import re
import shlex
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse
from typer.testing import CliRunner

import partita
from partita.cli import app
from partita.cli.options import Reader
from partita.data.files import read
from partita.data.filled import write_filled
from partita.data.formats.streams import write_bytes


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line):
    result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def fill(name, output, *values, copies=1, **options):
    """Stand in for a model: give the gaps these values in row order; None leaves one."""
    data = read(name, keep_origin=True, empty_rows=True, **options)
    table = pd.DataFrame(data.X).to_numpy(object, copy=True)
    table[pd.isna(table)] = np.array(values, object)
    write_filled(output, data, [pd.DataFrame(table)] * copies)
    return Path(output).read_bytes()


def filled_text(content, *values, name="in.csv", output=None, **options):
    Path(name).write_bytes(content.encode())
    return fill(name, output or f"out{Path(name).suffix}", *values, **options).decode()


SHEET = (
    "Harvest 2024;;;;;\r\n\r\nid;zip;note;mass;ripe;phone\r\n"
    '-4611686018427387905;02134;"a;\r\nb";250,00;TRUE;+447911123456\r\n'
    "{};94110; - ;{};{};+44 20 7946-0958\r\n"
    "\r\n4611686018427387907; {} ;-5;1,5;FALSE;-\r\nSource: the farm"
)


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [
        ("utf-8", b""),
        ("utf-8", codecs.BOM_UTF8),
        ("cp1252", b""),
        ("utf-16-be", codecs.BOM_UTF16_BE),
    ],
)
def test_every_other_byte_stays(encoding, mark):
    sheet = SHEET.replace("farm", "ferme à côté")
    Path("in.csv.gz").write_bytes(
        gzip.compress(mark + sheet.format("", "", "?", "NA").encode(encoding))
    )
    options = {"encoding": encoding.removesuffix("-be"), "drop": ["note"]}
    written = fill("in.csv.gz", "out.csv.gz", None, 103.14159265, True, "02134", **options)
    assert gzip.decompress(written) == mark + sheet.format("", "103,14", "TRUE", "02134").encode(
        encoding
    )


@pytest.mark.parametrize(
    ("known", "value", "spelt"),
    [
        ("2.0 3.0", 2, "2.0"),
        ("1 2", 3.0, "3"),
        ("1 2 3 4 5", 2.25, "2.25"),
        ("1.5 2 3 4 5.5", 2.2345678, "2.2"),
        ("0 1", 0.0123456789, "0.0123"),
        ("1e-07 2e-07", 1.23456789e-7, "1.23457e-07"),
        ("false", True, "true"),
        ("NO", "Yes", "YES"),
        ('"a" "b"', "c", '"c"'),
        ("a b", 'c,"d"', '"c,""d"""'),
        ("a b", "=1+1", "'=1+1"),
    ],
)
def test_fills_are_spelt_like_their_column(known, value, spelt):
    above = "n,x\n" + "".join(f"0,{cell}\n" for cell in known.split())
    assert filled_text(f"{above}0,\n", value) == f"{above}0,{spelt}\n"


def test_only_what_a_spreadsheet_would_run_is_guarded():
    safe = ["-", "--", "+/-", "-5", "-1e-05", "+4479111", "+1 (555) 010-2000", "-5%", "'=1", "a=b"]
    run_by_it = ["=1+1", "+A1", "-2+3", "@SUM(A1)", '"=f(1,2)"']
    lines = filled_text("=x,n\n" + "".join(f"{c},1\n" for c in safe + run_by_it)).splitlines()
    guarded = ["'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", '"\'=f(1,2)"']
    assert lines == ["'=x,n", *(f"{cell},1" for cell in safe + guarded)]


def test_whitespace_and_headerless_numbers():
    assert (
        filled_text("# bits\n 1  nan\t0 \n 0  1\t1 \n", 1.0, name="in.dat")
        == "# bits\n 1  1\t0 \n 0  1\t1 \n"
    )
    assert filled_text("1,0,\n,,\n0,1,\n", 1, 0, 0, 1, 1, n_features=3) == "1,0,1\n0,0,1\n0,1,1\n"


def test_draws_share_one_header_and_footer():
    assert (
        filled_text("a,b\n1,\n2,3\nThe end\n", 7, copies=2) == "a,b\n1,7\n2,3\n1,7\n2,3\nThe end\n"
    )
    assert filled_text("a,b\r\n2,3\r\n1,", 7, copies=2) == "a,b\r\n2,3\r\n1,7\r\n2,3\r\n1,7"


def test_a_transposed_table_stays_so():
    genes = "gene,s1,s2\ng1,0.50,\ng2,,1\ng3,,5\n"
    options = {"transpose": True, "drop": ["g3"]}
    assert filled_text(genes, 0, 0.25, **options) == "gene,s1,s2\ng1,0.50,0.25\ng2,0,1\ng3,,5\n"
    assert filled_text(genes, 0, 0.25, copies=2, **options).splitlines()[:2] == [
        "gene,s1,s2,s1,s2",
        "g1,0.50,0.25,0.50,0.25",
    ]


CELLS = st.text('ab07 ,;\t"\n.', max_size=4).map(lambda text: f"x{text}x") | st.just("")


@settings(
    derandomize=True,
    max_examples=60,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=4),
    st.sampled_from(",;"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["csv", "tsv"]),
)
def test_the_csv_module_sees_only_the_gaps_change(rows, sep, quoting, suffix):
    rows = [["first", "second"], *map(list, rows)]
    csv.writer(text := io.StringIO(), delimiter=sep, quoting=quoting).writerows(rows)
    values = ["new"] * sum(row.count("") for row in rows)
    options = {"sep": sep, "header": True, "footer": 0, "output": f"out.{suffix}"}
    written = io.StringIO(filled_text(text.getvalue(), *values, **options), newline="")
    found = list(csv.reader(written, delimiter=sep if suffix == "csv" else "\t"))
    assert found == [[cell or "new" for cell in row] for row in rows]


def test_text_to_parquet():
    Path("in.csv").write_text(
        "zip,code,phone,id,price,ripe\n02134,250.0,+447911,9007199254740993,1.50,TRUE\n"
        ",250.00,+447912,,,\n"
    )
    fill("in.csv", "out.parquet", "94110", None, 2.25, False)
    assert pq.read_table("out.parquet").to_pydict() == {
        "zip": ["02134", "94110"],
        "code": ["250.0", "250.00"],
        "phone": ["+447911", "+447912"],
        "id": ["9007199254740993", None],
        "price": [1.5, 2.25],
        "ripe": [True, False],
    }


def test_parquet_keeps_its_schema():
    def table(*fills):
        return pa.table(
            {
                "id": pa.array([2**63 + 1, None], pa.uint64()),
                "zip": pa.array(["94110", fills[0]], pa.large_string()),
                "n": pa.array([1, fills[1]], pa.int8()),
                "x": pa.array([0.1, fills[2]], pa.float32()),
                "price": pa.array([Decimal("250.00"), fills[3]], pa.decimal128(6, 2)),
                "size": pa.array(["S", fills[4]], pa.dictionary(pa.int8(), pa.string(), True)),
                "ripe": pa.array([True, fills[5]]),
                "tags": pa.array([[1], None]),
            },
            metadata={"owner": "lab"},
        )

    pq.write_table(table(*[None] * 6), "in.parquet", compression="zstd")
    values = None, "60614", 2.6, 0.5, 1.237, "L", False
    fill("in.parquet", "out.parquet", *values, drop=["tags"])
    pq.write_table(table("60614", 3, 0.5, Decimal("1.24"), "L", False), "right.parquet")
    assert pq.read_table("out.parquet").equals(pq.read_table("right.parquet"), check_metadata=True)
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"
    lines = fill("in.parquet", "out.csv", *values, drop=["tags"]).decode().splitlines()
    assert lines[1] == f"{2**63 + 1},94110,1,0.1,250.00,S,True,[1]"
    assert lines[2].startswith(",60614,")


def test_a_pandas_index_in_parquet_stays():
    frame = pd.DataFrame({"a": [1.0, None]}, pd.Index(["ann", "bob"], name="who"))
    frame.to_parquet("in.parquet")
    fill("in.parquet", "out.parquet", 2.0, copies=2)
    assert pd.read_parquet("out.parquet").equals(pd.concat([frame.fillna(2.0)] * 2))
    assert fill("in.parquet", "out.csv", 2.0) == b"who,a\nann,1\nbob,2\n"


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("in.a3m", "#6\t1\r\n>ss_pred\r\nCCHHC\r\n>a  one\r\nM{}xx\r\nLEW\r\n>b\r\nMKU{}W\r\n\0"),
        ("in.sto", "# STOCKHOLM 1.0\na M{}x\nb MK.\n#=GC RF xx.\n\na LEW\nb U{}W\n//\n"),
        ("in.aln", "M{}LEW\nMKU{}W"),
    ],
)
def test_alignments_change_only_in_ambiguous_letters(name, layout):
    assert filled_text(layout.format("X", "Z"), "K", "C", "E", name=name) == layout.format("K", "E")


def test_alignments_keep_their_case_and_insertions():
    assert filled_text(">a\nacnu\n", "T", name="in.fa", alphabet="dna") == ">a\nacuu\n"
    assert filled_text(">a\nACNG\n", "U", name="in.fa", alphabet="rna") == ">a\nACUG\n"
    stockholm = "# STOCKHOLM 1.0\na MXi\nb MK.\n\na W\nb W\n//\n"
    fasta = filled_text(stockholm, "K", name="in.sto", output="out.fa", copies=2)
    assert fasta == ">a\nMKiW\n>b\nMK.W\n" * 2


def test_arrays_keep_their_shape():
    stack = np.arange(24.0).reshape(2, 3, 4)
    gappy = np.where(stack == 7, np.nan, stack)
    np.save("in.npy", gappy), scipy.io.savemat("in.mat", {"X": gappy, "batchdata": gappy})
    for options in {"drop": [0]}, {"transpose": True}:
        assert_array_equal(np.load(io.BytesIO(fill_array("in.npy", "out.npy", **options))), stack)
    for name, transpose in ("X", True), ("X", False), ("batchdata", None):
        fill_array(f"in.mat:{name}", "out.mat", transpose=transpose)
        assert_array_equal(scipy.io.loadmat("out.mat")["X"], stack)
    sparse.save_npz("in.npz", sparse.csr_array(gappy[0]))
    data = read("in.npz", transpose=True, drop=[0], keep_origin=True)
    write_filled("out.npz", data, [sparse.csr_array(np.nan_to_num(data.X.toarray(), nan=7))])
    assert_array_equal(sparse.load_npz("out.npz").toarray(), stack[0])


def fill_array(name, output, **options):
    data = read(name, keep_origin=True, **options)
    write_filled(output, data, [np.nan_to_num(np.asarray(data.X), nan=7)])
    return Path(output).read_bytes()


VCF = (
    '##fileformat=VCFv4.2\n##contig=<ID=1>\n##contig=<ID=X>\n##FORMAT=<ID=GT,Number=1,Type=String,Description="">\n'
    '##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">\n'
    "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT ann bob cy\n"
    "1 10 . A G . . . GT:DP 1|0:9 {}:0 1/1:7\n"
    "1 20 rs2 C T,G . . . GT {} 2/2 0/.\n"
    "X 30 . A T . . . GT 1 0/1 {}\n"
)


def vcf(*calls):
    head, names, body = VCF.format(*calls).partition("#CHROM")
    return (head + names + body.replace(" ", "\t")).encode()


@pytest.mark.parametrize(
    ("suffix", "pack", "unpack"),
    [
        ("vcf", bytes, bytes),
        ("txt", bytes, bytes),
        ("vcf.gz", gzip.compress, gzip.decompress),
        ("vcf.bgz", gzip.compress, gzip.decompress),
    ],
)
def test_vcf(suffix, pack, unpack):
    pytest.importorskip("cyvcf2")
    Path(f"in.{suffix}").write_bytes(pack(vcf(".|.", "./.", ".")))
    X = read(f"in.{suffix}").X
    assert (list(X.index), list(X)) == (
        ["ann", "bob", "cy"],
        ["1:10:A:G", "1:20:C:T/G", "X:30:A:T"],
    )
    assert_array_equal(X.astype(float), [[1, np.nan, 2], [np.nan, 5, 1], [2, np.nan, np.nan]])
    assert unpack(fill(f"in.{suffix}", f"out.{suffix}", 4, 2, 0, 0)) == vcf("1|1", "1/2", "0/0")


def test_gzip_is_written_in_blocks_that_can_be_indexed():
    data = np.random.default_rng(0).bytes(150_000)
    write_bytes(Path("x.vcf.gz"), data)
    rest, blocks = Path("x.vcf.gz").read_bytes(), []
    while rest:
        assert rest[12:16] == b"BC\x02\0"
        size = int.from_bytes(rest[16:18], "little") + 1
        blocks.append(gzip.decompress(rest[:size]))
        rest = rest[size:]
    assert (b"".join(blocks), len(blocks), size) == (data, 4, 28)


def test_vcf_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cyvcf2", None)
    Path("in.vcf").write_bytes(vcf(".", ".", "."))
    with pytest.raises(ImportError, match=r"partita\[vcf\]"):
        read("in.vcf")


def test_the_command_on_a_table():
    random = np.random.default_rng(0)
    rows = [f"{['NA', 'DE'][n % 2]};{random.normal(90, 5):.2f};{n % 3 > 0}\n" for n in range(40)]
    Path("t.csv").write_text("land;mass;ripe\n" + "".join(rows).replace(".", ",").upper())
    run("fit t.csv -o m.npz --n-iter 2 --n-components 2 --label NA")
    Path("q.csv").write_text("land;mass;ripe\nNA;;TRUE\n;;\nDE;90,50;FALSE\nDE;;\n")
    rows = r"NA;\d+,\d\d;TRUE\n(NA|DE);\d+,\d\d;(TRUE|FALSE)\nDE;90,50;FALSE\nDE;\d+,\d\d;[A-Z]+\n"
    for option, copies in ("", 1), ("--draws 2", 2):
        run(f"impute m.npz q.csv -o o.csv --force {option}")
        assert re.fullmatch(f"land;mass;ripe\n({rows}){{{copies}}}", Path("o.csv").read_text())


@pytest.mark.parametrize("known", ["1", "1.0"])
def test_whole_cells_in_a_query_do_not_round_its_fills(known):
    Path("t.csv").write_text("dose,n\n" + "0.5,3\n0.5,4\n0.5,5\n1,3\n" * 10)
    run("fit t.csv -o m.npz --n-iter 2 --n-components 2")
    Path("q.csv").write_text(f"dose,n\n{known},\n,4\n")
    run("impute m.npz q.csv -o o.csv")
    assert re.fullmatch(f"dose,n\n{known},[345]\n0.5,4\n", Path("o.csv").read_text())


@pytest.mark.parametrize("labels", ["250.00 250.0 V10", "TRUE FALSE maybe", "1.50 1,5 none"])
def test_a_models_text_labels_stay_text_in_a_query(labels):
    first, *_ = labels = labels.split()
    Path("t.tsv").write_text(
        "code\tn\n" + "".join(f"{labels[n % 3]}\t{n % 2}\n" for n in range(30))
    )
    run("fit t.tsv -o m.npz --n-iter 2 --n-components 2")
    Path("q.tsv").write_text(f"code\tn\n{first}\t1\n")
    expected = partita.load("m.npz").score(pd.DataFrame({"code": [first], "n": 1}))
    run("score m.npz q.tsv -o s.csv")
    assert pd.read_csv("s.csv")["log_likelihood"][0] == pytest.approx(expected)
    Path("q.tsv").write_text(f"code\tn\n{first}\t\n\t1\n")
    run("impute m.npz q.tsv -o o.tsv")
    written = [line.split("\t")[0] for line in Path("o.tsv").read_text().splitlines()]
    assert written[1] == first
    assert written[2] in labels


def test_a_fill_in_tsv_is_not_quoted_without_need():
    assert filled_text("a\tb\nx\t1\n\t2\n", '5" disk', name="in.tsv").endswith('\n5" disk\t2\n')


def test_a_query_is_read_in_the_models_terms():
    letters = np.random.default_rng(0).choice(list("ACDEFGHIKLMNPQRSTVWY"), (30, 5))
    Path("t.aln").write_text("".join("".join(row) + "\n" for row in [*letters, letters[0]]))
    run("fit t.aln -o m.npz --n-iter 2 --n-components 2")
    Path("q.aln").write_text("GANGT\n")
    run("impute m.npz q.aln -o o.aln")
    assert Path("o.aln").read_text() == "GANGT\n"
    model = partita.load("m.npz")
    assert Reader().read_for(model, "t.aln").sample_weight is None
    assert Reader().read_for(model, "t.aln", weighted=True).sample_weight.sum() == 30
