import gzip
import os
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from partita.data.atomic import replacing
from partita.data.files import read, write
from partita.encoding.encoding import Encoding

BITS = np.array([[0, 1, 1], [1, 0, 0], [1, 1, 0], [0, 0, 0]], np.uint8)
TABLE = "pet,age,weight\ncat,1,2.5\nNone,?,10.25\ncat,3,NA\n"
ROWS = [["cat", 1, 2.5], ["None", None, 10.25], ["cat", 3, None]]


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def rows_of(X):
    frame = pd.DataFrame(X).astype(object)
    return frame.where(frame.notna(), None).to_numpy().tolist()


@pytest.fixture
def read_text(tmp_path):
    def read_text(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(tmp_path / name, **options)

    return read_text


@pytest.mark.parametrize("X", [BITS, sparse.csr_array(BITS), np.where(BITS, 1 / 3, np.nan)])
@pytest.mark.parametrize(
    "suffix", [".npy", ".NPZ", ".csv", ".tsv.gz", ".txt.xz", ".parquet", ".mat", ".h5"]
)
def test_numbers_survive_every_format(tmp_path, X, suffix):
    write(tmp_path / f"x{suffix}", X)
    assert os.listdir(tmp_path) == [f"x{suffix}"]
    assert_array_equal(dense(read(tmp_path / f"x{suffix}").X), dense(X))


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "\N{BYTE ORDER MARK}" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").replace("?", ""),
        TABLE.replace(",", " , "),
        TABLE.replace("\n", ",\n"),
        TABLE.replace("\n", "\n,,\n\n"),
        "Pets of 2024,,\n\n" + TABLE + "Source: a survey\n",
        TABLE.replace("\n", ",,,\n") + ",,,,,\n" * 3,
        TABLE.replace("\n", ",,,,\n", 1),
        TABLE.replace("\n", "\r"),
        TABLE + "\x1a",
        TABLE.replace("3", "\N{FULLWIDTH DIGIT THREE}"),
        TABLE.replace("cat,3", "pet,age,weight\ncat,3"),
    ],
)
def test_tables_as_people_save_them(read_text, content):
    X = read_text(content, "table.CSV").X
    assert list(X.columns) == ["pet", "age", "weight"]
    assert rows_of(X) == ROWS


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("# a comment here\n 1  0\t2\n 0  1\t2\n", None, [[1, 0, 2], [0, 1, 2]]),
        ("1,5 2\n0,25 3\n", None, [[1.5, 2], [0.25, 3]]),
        ("y,n\nn,y\ny,y\n", [0, 1], [["y", "n"], ["n", "y"], ["y", "y"]]),
        ("a,b\ny,n\nn,y\n", ["a", "b"], [["y", "n"], ["n", "y"]]),
        ("0,1,2,3,4\n1,0,0,1,1\n", list("01234"), [[1, 0, 0, 1, 1]]),
        (
            ",0,1\n0,1,0\n1,1,1\n2,0,0\n",
            ["Unnamed: 0", "0", "1"],
            [[0, 1, 0], [1, 1, 1], [2, 0, 0]],
        ),
        ("Spikes,,\n1,0,1\n0,1,1\n", None, [[1, 0, 1], [0, 1, 1]]),
        (
            "a,b\nbad,bad\nbad,ok\nmean,ok\n",
            ["a", "b"],
            [["bad", "bad"], ["bad", "ok"], ["mean", "ok"]],
        ),
        ('a,b\n"x, y\nz, w\nv, u",1\nx,2\n', ["a", "b"], [["x, y\nz, w\nv, u", 1], ["x", 2]]),
        ("1.05 -07 1e-05\n100 0 10\n", None, [[1.05, -7, 1e-5], [100, 0, 10]]),
        ("1 2\n3\t04\n", [0, 1], [[1, "2"], [3, "04"]]),
        ('"a" "b"\n"r1" 1 2\n"r2" 3 4\n', ["Unnamed: 0", "a", "b"], [["r1", 1, 2], ["r2", 3, 4]]),
        ("id,x\n007,1\n010,\n", ["id", "x"], [["007", 1], ["010", None]]),
        ("id,x,y\nann,1,2\nbob,,\n", ["id", "x", "y"], [["ann", 1, 2], ["bob", None, None]]),
        ('a,b\n"1,234.5",TRUE\n2,FALSE\n', ["a", "b"], [[1234.5, True], [2, False]]),
    ],
)
def test_headers_and_cells(read_text, content, names, rows):
    X = read_text(content, "table.txt").X
    assert (list(X.columns) if isinstance(X, pd.DataFrame) else None) == names
    assert rows_of(X) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "line 3 has 2 cells where 3"),
        ("a;b\n1,234;2\n", "'1,234' is unclear.*--decimal"),
        ("a;b\n970;2\n1.170;3\n", "'1.170' is unclear.*--decimal"),
        ("0,1,2\n1,0,1\n0,1,0\n", "--header or --no-header"),
        ("y\nn\ny\nn\nn\n", "--header or --no-header"),
        ("a,b,c,d\nx,1,2,3\ny,1,2,3\nx\n", "line 4 has 1 cells"),
        ("a,b,c,d\nx,1,2,3\ny,1,2,3\nz,1", "line 4 has 2 cells"),
        (TABLE.encode("utf-16"), "--encoding"),
    ],
)
def test_unclear_text_names_the_cause(read_text, content, message):
    with pytest.raises(ValueError, match=f"table.csv: .*{message}"):
        read_text(content)


def test_a_point_is_a_decimal_mark_unless_it_could_group_thousands(read_text):
    assert rows_of(read_text("a;b\n2.125;970\n1.170;3\n").X) == [[2.125, 970], [1.17, 3]]
    assert rows_of(read_text("a;b\n970;2.5\n1.170;3\n").X) == [[970, 2.5], [1.17, 3]]
    assert rows_of(read_text("a;b\n970;2,5\n1.170;3\n").X) == [[970, 2.5], [1170, 3]]


def test_options_settle_text(read_text, tmp_path):
    assert rows_of(read_text("a;b\n1,234;2\n", decimal=",").X) == [[1.234, 2]]
    assert rows_of(read_text("0,1,2\n1,0,1\n", header=False, drop=["0"]).X) == [[1, 2], [0, 1]]
    assert rows_of(read_text(TABLE.encode("utf-16"), encoding="utf-16").X) == ROWS
    assert rows_of(read_text(gzip.compress(TABLE.encode()), "t.csv.gz").X) == ROWS
    genes = read_text("gene,s1,s2\ng1,0,1\ng2,1,1\n", transpose=True).X
    assert genes.to_dict("list") == {"g1": [0, 1], "g2": [1, 1]}
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        archive.writestr("a.csv", TABLE)
        archive.writestr("b.csv", "1,2")
    with pytest.raises(ValueError, match=r"a\.csv, b\.csv"):
        read(tmp_path / "two.zip")
    assert list(read(f"{tmp_path}/two.zip:a.csv", drop=["age"]).X) == ["pet", "weight"]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@x", "NA", "ok"], "n": [-1, 2, -3, 4]})
    write(tmp_path / "x.csv", frame)
    assert (tmp_path / "x.csv").read_text() == "'=name,n\n'=1+1,-1\n'@x,2\n'NA,-3\nok,4\n"
    assert read(tmp_path / "x.csv").X.equals(frame)


LABELS = st.text("a1-+=@'\",;?. \n", max_size=4).map(str.strip) | st.sampled_from(["NA", "True"])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(LABELS, min_size=1, max_size=5), st.sampled_from([".csv", ".tsv"]))
def test_written_labels_are_read_back(tmp_path_factory, labels, suffix):
    path = tmp_path_factory.getbasetemp() / f"labels{suffix}"
    write(path, pd.DataFrame({"label": labels, "number": -1.5}))
    assert rows_of(read(path).X) == [[label, -1.5] for label in labels]


def test_large_arrays_stay_on_disk(tmp_path):
    images = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
    np.save(tmp_path / "x.npy", images)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["data/images"], file["labels"] = images, np.arange(4)
    assert isinstance(read(tmp_path / "x.npy").X, np.memmap)
    for name in ("x.npy", "x.h5", "x.h5:/data/images"):
        dataset = read(f"{tmp_path}/{name}", drop=[0])
        assert dataset.sample_shape == (2, 3)
        assert_array_equal(dataset.X[np.array([1, 3])], images.reshape(4, 6)[[1, 3], 1:])


def test_matlab_orientation(tmp_path):
    scipy.io.savemat(tmp_path / "v5.mat", {"spikes": BITS.T, "note": "text"})
    columns = sparse.csc_array(BITS.T)
    with h5py.File(tmp_path / "v73.mat", "w", userblock_size=512) as file:
        file["dense"] = BITS
        group = file.create_group("sparse")
        group.update(data=columns.data, ir=columns.indices.astype("u8"), jc=columns.indptr)
        group.attrs["MATLAB_sparse"] = np.uint64(3)
        for node in file.values():
            node.attrs["MATLAB_class"] = np.bytes_("logical")
    for name in ("v5.mat", "v73.mat:dense", "v73.mat:sparse"):
        spec = f"{tmp_path}/{name}"
        with pytest.raises(ValueError, match="--transpose for 4 samples of 3 features"):
            read(spec)
        assert_array_equal(dense(read(spec, transpose=True).X), BITS)
        assert_array_equal(dense(read(spec, n_features=3).X), BITS)
        assert_array_equal(dense(read(spec, transpose=False).X), BITS.T)


def test_oversized_and_pickled_arrays_are_refused(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**9, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        archive.write(tmp_path / "x.npy", "X.npy")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", header["shape"], "u1", chunks=(10, 10))
    for name in ("x.npy", "x.npz", "x.h5"):
        with pytest.raises(ValueError, match="1,000,000,000 x 1,000,000"):
            read(tmp_path / name)
    np.savez(tmp_path / "objects.npz", X=np.array([[{}]]))
    with pytest.raises(ValueError, match="pickled"):
        read(tmp_path / "objects.npz")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".h5", ".parquet", ".csv.gz"])
@pytest.mark.parametrize("share", [0, 0.5, 0.95])
def test_a_truncated_file_is_named(tmp_path, suffix, share):
    path = tmp_path / f"x{suffix}"
    write(path, np.tile(BITS, (9, 1)))
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(ValueError, match=f"x{suffix}: "):
        read(path)


def test_alignments(read_text, tmp_path):
    dataset = read_text(">>a b\nACG\nUA\n\n>c\nacguc\n>d\nG.NCC\n", "x.fasta")
    assert list(dataset.X.index) == ["a b", "c", "d"]
    assert Encoding.infer(dataset.X).column_labels("pos1") == list("-ACGU")
    assert (list(dataset.sample_weight), list(dataset.families)) == ([0.5, 0.5, 1], [0, 0, 1])
    write(tmp_path / "y.fa", dataset.X)
    assert (tmp_path / "y.fa").read_text() == ">a b\nACGUA\n>c\nACGUC\n>d\nG-NCC\n"
    assert rows_of(read_text(">a\nMkkW\n>b\n-F\n", "x.a3m").X) == [["M", "W"], ["-", "F"]]
    with pytest.raises(ValueError, match="'a' has 2 positions and 'b' has 1"):
        read_text(">a\nMW\n>b\nF\n", "x.fasta")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "x.fasta"
    with replacing(path) as temporary:
        temporary.write_text("old")
    with pytest.raises(ValueError, match="one letter per column"):
        write(path, BITS)
    assert (os.listdir(tmp_path), path.read_text()) == (["x.fasta"], "old")
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize(
    ("spec", "options", "shape"),
    [
        ("mnist.npz:x_test", {}, (10_000, 784)),
        ("WW_domain_MSA.fasta", {}, (17_233, 31)),
        ("Lattice_Proteins_MSA.fasta", {"identity": None}, (46_265, 27)),
        ("Lattice_Proteins_pnat.txt", {}, (46_265, 1)),
        ("805_SNP_1000G_real.hapt.zip", {}, (5008, 807)),
        ("example15.mat", {"transpose": True}, (40_000, 15)),
        ("20news_w100.mat", {"n_features": 100}, (16_242, 100)),
        ("mnist_uint8_subset.mat:train_x", {"transpose": False}, (200, 784)),
        ("house-votes-84.csv", {}, (435, 17)),
        ("soybean-large.csv", {}, (307, 36)),
    ],
)
def test_public_files_are_read_and_encoded(data_dir, spec, options, shape):
    X = read(f"{data_dir}/files/{spec}", **options).X
    assert X.shape == shape
    encoding = Encoding.infer(X)
    assert encoding.encode(X).shape == (shape[0], sum(site.width for site in encoding.sites))


@pytest.mark.parametrize("units", ["cm,kg", "-,-", ",kg"])
def test_a_row_of_units_needs_an_option(read_text, units):
    content = f"a, b\n{units}\n2, 1\n0, 3\n4, 4\n"
    with pytest.raises(ValueError, match=r"line 2 .*--units or --no-units"):
        read_text(content)
    assert read_text(content, units=True).X.to_dict("list") == {"a": [2, 0, 4], "b": [1, 3, 4]}
    assert len(read_text(content, units=False).X) == 4


FRUIT = "colour,size,mass,price\n" + "".join(f"red,S,{n},{n}.5\n" for n in range(1, 7))


@pytest.mark.parametrize(
    "row", ["green,M,,", "dark green,M,,", "green,,,", "red,,,", ",,3,", "NA,NA,NA,NA"]
)
def test_a_line_with_enough_cells_is_data(read_text, row):
    assert len(read_text(FRUIT + f"{row}\n" * 50).X) == 56
    assert len(read_text(f"{FRUIT}{row}\n").X) == 7
    assert len(read_text(FRUIT.replace("\n", f"\n{row}\n", 1)).X) == 7


def test_empty_rows_count_only_on_request(read_text):
    content = FRUIT.replace("\n", "\n,,,\n\n", 1) + ",,,\n"
    assert read_text(content).X.equals(read_text(FRUIT).X)
    gappy = read_text(content, empty_rows=True).X.isna().all(axis=1)
    assert gappy.tolist() == [True, *[False] * 6, True]


@pytest.mark.parametrize(
    ("ending", "line", "count"),
    [
        ("Total,,21,24\n", 8, 1),
        ("Summe,,21,24\n", 8, 1),
        (",,21,24.0\n", 8, 1),
        ("\nProvisional,,,\n", 9, 1),
        (",,,\nSource: a survey,,,\n*rounded,,,\n", 9, 2),
        ("Mean,,3.5,4\nWeighed in May,,,\nNo separators here\n", 8, 3),
    ],
)
def test_totals_and_padded_footnotes_need_an_option(read_text, ending, line, count):
    with pytest.raises(ValueError, match=f"line {line} .*--footer {count} "):
        read_text(FRUIT + ending)
    assert read_text(FRUIT + ending, footer=count).X.equals(read_text(FRUIT).X)
    assert len(read_text(FRUIT + ending, footer=0).X) == 6 + count - ("No separators" in ending)


def test_a_padded_first_line_without_a_header_needs_an_option(read_text):
    content = "green,,\n" + "red,1,2\nblue,3,4\n" * 3
    with pytest.raises(ValueError, match=r"line 1 .*--skip 1 .*--skip 0"):
        read_text(content)
    assert [len(read_text(content, skip=n, header=False).X) for n in (0, 1)] == [7, 6]


@pytest.mark.parametrize("others", ["DE FR", "EMEA APAC Other", "K CL", '"DE" FR'])
def test_na_among_abbreviations_needs_an_option(read_text, others):
    content = "code,n\nNA,NA\n" + "".join(f"{code},1\n" for code in others.split())
    with pytest.raises(ValueError, match=r"line 2, column 'code'.*--missing NA or --label code=NA"):
        read_text(content)
    assert rows_of(read_text(content, missing=["NA"]).X)[0] == [None, None]
    for options in {"label": ["NA"]}, {"label": ["code=NA"]}, {"columns": {"code": ["NA"]}}:
        assert rows_of(read_text(content, **options).X)[0] == ["NA", None]


@pytest.mark.parametrize(
    "others", ["1 2", "YES NO", "TRUE FALSE", "M F", "LOW MID HIGH", "red blue", '"DE" "FR"']
)
def test_na_is_plainly_a_gap(read_text, others):
    content = "code,n\nNA,1\n" + "".join(f"{code},1\n" for code in others.split())
    assert rows_of(read_text(content).X)[0] == [None, 1]


def test_more_markers_of_a_gap(read_text):
    assert rows_of(read_text("a,b\n-999,1\n2,3\n", missing=["-999"]).X) == [[None, 1], [2, 3]]


@pytest.mark.parametrize("sep", "\t,")
def test_stray_quotes_are_letters(read_text, sep):
    labels = ['"open', "plain", '"Hi" she said', '5" disk', "last", '3"'][: 6 if sep == "\t" else 5]
    content = f"item{sep}n\n" + "".join(f"{label}{sep}{n}\n" for n, label in enumerate(labels))
    assert read_text(content, "t.txt").X["item"].tolist() == labels


def test_a_quote_that_swallows_rows_is_named(read_text):
    with pytest.raises(ValueError, match="line 2 opens a quotation"):
        read_text('item,n\n"open,1\nplain,2\n3",3\nlast,4\n')


@pytest.mark.parametrize("cell", ["02134", "9007199254740993", "-9007199254740993", "01.01.2024"])
def test_a_late_code_or_date_is_intact(read_text, cell):
    assert str(read_text("a,b\n" + "7,1\n" * 1200 + f"{cell},2\n").X["a"].iloc[-1]) == cell


def test_a_model_settles_the_header_and_empty_columns(read_text):
    X = read_text("pet,coat\ncat,\n", columns={"pet": (), "coat": ()}).X
    assert X.to_dict("list").keys() == {"pet", "coat"}
    assert rows_of(read_text(",1,0,\n,0,1,\n", n_features=4).X)[0] == [None, 1, 0, None]


@pytest.mark.parametrize("version", [5, 7.3])
def test_matlab_stacks_and_batches(tmp_path, version):
    stack, path = np.arange(42.0).reshape(2, 3, 7), tmp_path / "x.mat"
    variables = {"last": stack, "first": stack.transpose(2, 0, 1), "batchdata": stack}
    scipy.io.savemat(path, variables)
    if version == 7.3:
        with h5py.File(path, "w", userblock_size=512) as file:
            for name, array in variables.items():
                file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("double")
    for name in ("last", "first"):
        dataset = read(f"{path}:{name}", n_features=6)
        assert_array_equal(dataset.X, stack.reshape(6, 7, order="F").T)
        assert_array_equal(dataset.X[4].reshape(dataset.sample_shape).T, stack[..., 4])
    cases = np.vstack([stack[..., batch] for batch in range(7)])
    assert_array_equal(read(f"{path}:batchdata").X, cases)
    assert_array_equal(read(f"{path}:last", n_features=3).X, cases)


FAMILY = ["MKVLEW", "MKVLDW", "M-VLEF"]
STOCKHOLM = (
    "# STOCKHOLM 1.0\n#=GF ID demo\n#=GS a DE one two\n\na  MK..V\nb  MKiiV\n#=GR b PP 99..9\n"
    "c  M-.kV\n#=GC RF xx..x\n\na  LEW\nb  LDW\nc  LEF\n#=GC RF xxx\n//\n"
)
CLUSTAL = (
    "CLUSTAL W (1.83)\n\na MKV 3\nb MKV 3\nc M-V 2\n  * *\n\na LEW 6\nb LDW 6\nc LEF 5\n  *:.\n"
)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.sto", STOCKHOLM),
        ("x.aln", CLUSTAL),
        ("x.alignment.seed", STOCKHOLM),
        ("x.txt", ">a\nMKV\nLEW\n>b\nMKVLDW\n>c\nM-VLEF\n"),
        ("x.aln", "MKVLEW\nMKVLDW\n\nM-VLEF"),
        (
            "x.a3m",
            "#6\t1\n>ss_pred\nCHHHEC\n>q_consensus\nMKvLxW\n>a\nMKVLEW\n>b\nMKVLDWk\n>c\nM-VLEF\0",
        ),
        ("x.fasta", ">a\nMK...VLEW\n>b\nMKi..VLDW\n>c\nM-.k.VLEF\n"),
        ("x.fasta", ">a\nMKVLEW\n>b\nMKiiVLDW\n>c\nM-VLEF\n"),
        ("x.fasta", ">a\nMK.VLEW*\n>b\nMKiVLDW*\n>c\nM..VLEF*\n"),
        ("x.fasta", ">a\nMKVLEW\n>b\nMKVLDW\n>c\nM.VLEF\n"),
        ("x.fasta", ">a\nmkvlew\n>b\nmkvldw\n>c\nm.vlef\n"),
        ("x.a2m", ">a\nmkvlew\n>b\nmkvldw\n>c\nm-vlef\n"),
    ],
)
def test_alignments_as_tools_save_them(read_text, name, content, end):
    X = read_text(content.replace("\n", end), name).X
    assert ["".join(row) for row in rows_of(X)] == FAMILY


def test_masked_dna_keeps_its_positions(read_text):
    assert read_text(">a\nACgtA\n>b\nACg-A\n", "x.fa").X.shape == (2, 5)
    assert read_text(">a\nACgtA\n>b\nacGTA\n", "x.fa").X.shape == (2, 5)
    assert read_text(
        ">a\nACgtA\n>b\nACg-A\n".replace("-", "t"), "x.fa", insertions=True
    ).X.shape == (2, 3)


@pytest.mark.parametrize(
    ("content", "message"), [(STOCKHOLM * 2, "2 alignments"), (STOCKHOLM[:-3], "cut short")]
)
def test_stockholm_must_be_one_whole_alignment(read_text, content, message):
    with pytest.raises(ValueError, match=message):
        read_text(content, "x.sto")
