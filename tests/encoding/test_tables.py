import io
import pickle

import h5py
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from partita.encoding.encoding import Encoding
from partita.encoding.tables import LazyRows, as_table, cells, take_rows

X = np.random.default_rng(0).integers(3, size=(50, 4))
CHOSEN = np.array([0, 3, 4, 5, 49])


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame, sparse.csr_array, sparse.coo_matrix])
def test_taken_rows_keep_the_container_of_results(wrap):
    taken = take_rows(as_table(wrap(X)), CHOSEN)
    assert_array_equal(cells(taken, slice(None)), X[CHOSEN])
    assert Encoding.infer(taken) == Encoding.infer(wrap(X[CHOSEN]))


def test_rows_on_disk_are_taken_lazily_and_can_be_pickled(tmp_path):
    np.save(tmp_path / "x.npy", X)
    with h5py.File(tmp_path / "x.h5", "w") as file, h5py.File(io.BytesIO(), "w") as in_memory:
        datasets = [each.create_dataset("a/x", data=X) for each in (file, in_memory)]
        for source in (np.load(tmp_path / "x.npy", "r"), *datasets):
            taken = pickle.loads(pickle.dumps(take_rows(source, CHOSEN)))
            assert isinstance(taken, LazyRows)
            assert_array_equal(taken, X[CHOSEN])
            assert_array_equal(taken[np.array([1, 3])], X[[3, 5]])


def test_another_process_reads_a_file_that_is_still_open_for_writing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with h5py.File("x.h5", "w") as file:
        table = as_table(file.create_dataset("x", data=X))
        assert len(pickle.dumps(table)) < X.nbytes
        (read,) = joblib.Parallel(2, "loky")([joblib.delayed(np.asarray)(table)])
    assert_array_equal(read, X)
