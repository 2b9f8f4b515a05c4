"""Rows of an HDF5 dataset, in a form that can be sent to another process."""

import os
from typing import Any

import numpy as np

_MOST_SKIPPED = 4  # Rows read for each one wanted, up to which one slice beats a list of rows.


class DatasetReader:
    """Reads a slice or sorted row numbers. A pickled copy opens the file again, read-only."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.path = dataset, os.path.abspath(dataset.file.filename)

    def __call__(self, rows: Any) -> np.ndarray:
        if np.ndim(rows) == 1 and len(rows) and np.ptp(rows) < _MOST_SKIPPED * len(rows):
            return self.dataset[rows[0] : rows[-1] + 1][rows - rows[0]]
        return self.dataset[rows]

    def __reduce__(self) -> tuple[Any, ...]:
        file = self.dataset.file
        if file.driver in ("core", "fileobj"):  # It has no file to open.
            return getattr, (self.dataset[:], "__getitem__")
        file.flush()
        return _reopened, (self.path, self.dataset.name, os.getpid())


def _reopened(path: str, name: str, sender: int) -> DatasetReader:
    import h5py

    # The sender may hold a writer's lock, and within one process all handles must lock alike.
    locking = None if sender == os.getpid() else False
    return DatasetReader(h5py.File(path, "r", locking=locking)[name])
