"""NumPy, SciPy, MATLAB and HDF5 files."""

import math
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from partita.arrays.memory import require_memory, require_room
from partita.encoding.tables import cells, row_chunks

Shape = tuple[int, ...]

SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5")
_MATLAB_DTYPES = {"double": "f8", "single": "f4", "logical": "u1", "sparse": "f8"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_BATCHES = (2, 0, 1)  # Hinton's code keeps cases x features x batches.
_BEST_COMPRESSION = 2000  # Deflate reaches about 1,000.


def _choose(path: Path, shapes: Mapping[str, Shape], key: str | None) -> str:
    """Return ``key``, or the file's only array, or its only matrix."""
    matrices = [name for name, shape in shapes.items() if sum(n > 1 for n in shape) > 1]
    if key is not None and key.lstrip("/") in shapes:
        return key.lstrip("/")
    if key is None and (len(shapes) == 1 or len(matrices) == 1):
        return (matrices or list(shapes))[0]
    if not shapes:
        raise ValueError("it holds no array of numbers.")
    problem = "it holds several arrays" if key is None else f"it has no array {key!r}"
    choices = ", ".join(f"{name} ({_times(shape)})" for name, shape in shapes.items())
    raise ValueError(f"{problem}. Choose one with {path.name}:NAME: {choices}.")


def _times(shape: Shape) -> str:
    return " x ".join(f"{length:,}" for length in shape)


def _npy_header(file: IO[bytes]) -> tuple[Shape, np.dtype]:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return shape, dtype


def _refuse_pickle(dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled Python objects, which are never loaded. Save numbers or strings."
        )


def read_npy(path: Path) -> np.ndarray:
    """Map the file into memory."""
    with path.open("rb") as file:
        shape, dtype = _npy_header(file)
        stored = path.stat().st_size - file.tell()
    _refuse_pickle(dtype)
    if (claimed := math.prod(shape) * dtype.itemsize) > stored:
        raise ValueError(
            f"it is cut short: its header claims {_times(shape)} values ({claimed:,} bytes), "
            f"and it holds {stored:,} bytes."
        )
    return np.load(path, mmap_mode="r", allow_pickle=False)


def read_npz(path: Path, key: str | None) -> Any:
    """Load one array of an archive, or the matrix that `scipy.sparse.save_npz` wrote."""
    with zipfile.ZipFile(path) as archive:
        headers = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as file:
                    headers[name.removesuffix(".npy")] = _npy_header(file)
    is_sparse = key is None and {"format", "shape", "data"} <= set(headers)
    shapes = {name: shape for name, (shape, _) in headers.items()}
    names = list(headers) if is_sparse else [_choose(path, shapes, key)]
    for name in names:
        _refuse_pickle(headers[name][1])
        require_memory(shapes[name], headers[name][1].itemsize, f"the array {name!r}")
    if is_sparse:
        return _checked_csr(sparse.load_npz(path))
    with np.load(path, allow_pickle=False) as arrays:
        return arrays[names[0]]


def _checked_csr(matrix: Any) -> sparse.csr_array:
    require_memory([max(matrix.shape)], 8, f"the index of a sparse {_times(matrix.shape)} matrix")
    if hasattr(matrix, "check_format"):  # SciPy's compiled code trusts the indices.
        matrix.check_format(full_check=True)
    return sparse.csr_array(matrix)


def read_hdf5(path: Path, key: str | None) -> Any:
    """Return an open dataset, which keeps its file open."""
    import h5py

    datasets = {}

    def collect(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape and node.dtype.kind in "biufS":
            datasets[name] = node

    h5py.File(path, "r").visititems(collect)
    name = _choose(path, {name: node.shape for name, node in datasets.items()}, key)
    return _streamable(datasets[name])


def _streamable(dataset: Any) -> Any:
    """Allow a dataset larger than memory only if the file really holds it."""
    claimed = math.prod(dataset.shape) * dataset.dtype.itemsize
    if not dataset.is_virtual and claimed > _BEST_COMPRESSION * dataset.id.get_storage_size():
        require_memory(dataset.shape, dataset.dtype.itemsize, f"the array {dataset.name!r}")
    return dataset


def loaded(array: Any) -> np.ndarray:
    """Bring an array on disk into memory, if it fits."""
    require_memory(array.shape, array.dtype.itemsize, "the array")
    return np.asarray(array)


def read_matlab(
    path: Path, key: str | None, transpose: bool | None, n_features: int | None
) -> tuple[Any, Callable[[Any], Any]]:
    """Return a variable with its samples along the first axis, and the way back to its shape."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):
        variables = {
            name: node
            for name, node in h5py.File(path, "r").items()
            if np.bytes_(node.attrs.get("MATLAB_class", b"")).decode() in _MATLAB_DTYPES
            and "MATLAB_empty" not in node.attrs
        }
        shapes = {name: _matlab_shape(node) for name, node in variables.items()}
        name = _choose(path, shapes, key)
        node, shape = variables[name], shapes[name]
        axes = _matlab_axes(name, shape, transpose, n_features)
        if "MATLAB_sparse" in node.attrs:
            # An all-zero matrix is stored without "data" and "ir".
            data, rows, starts = (loaded(node.get(n, np.empty(0))) for n in ("data", "ir", "jc"))
            array = sparse.csc_array((data, rows.astype(int), starts.astype(int)), shape=shape)
        elif axes == (1, 0):
            return _streamable(node), np.transpose  # HDF5 holds MATLAB's columns as rows.
        else:
            array = loaded(node).T
    else:
        try:
            listed = {n: (s, c) for n, s, c in scipy.io.whosmat(path) if c in _MATLAB_DTYPES}
        except (scipy.io.matlab.MatReadError, IndexError, TypeError, ValueError) as error:
            raise OSError(error) from error
        name = _choose(path, {name: shape for name, (shape, _) in listed.items()}, key)
        shape, matlab_class = listed[name]
        axes = _matlab_axes(name, shape, transpose, n_features)
        # SciPy lists a sparse logical as "logical", so a small file may hold a huge one.
        if matlab_class not in ("sparse", "logical"):
            itemsize = np.dtype(_MATLAB_DTYPES[matlab_class]).itemsize
            require_memory(shape, itemsize, f"the array {name!r}")
        array = scipy.io.loadmat(path, variable_names=[name])[name]
    if sparse.issparse(array):
        return _checked_csr(array.T if axes[0] else array), lambda X: X.T if axes[0] else X
    array = np.ascontiguousarray(array.transpose(axes))
    inner = array.shape[1:]
    samples = array.reshape(-1, inner[1]) if axes == _BATCHES else array
    return samples, lambda X: X.reshape(-1, *inner).transpose(np.argsort(axes))


def _matlab_shape(node: Any) -> Shape:
    if "MATLAB_sparse" in node.attrs:
        return int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1
    return node.shape[::-1]


def _matlab_axes(name: str, shape: Shape, transpose: bool | None, width: int | None) -> Shape:
    """Put the samples' axis first, and reverse the others: MATLAB flattens by columns.

    Its users keep samples in rows or in columns, so a wide array is ambiguous.
    """
    as_is, transposed, last = math.prod(shape[1:]), math.prod(shape[:-1]), len(shape) - 1
    if last == 2 and not transpose:
        fits_batches = width == shape[1] and width not in (as_is, transposed)
        if fits_batches or name.endswith("batchdata"):
            return _BATCHES
    if transpose is None and width in (as_is, transposed):
        transpose = width != as_is
    if transpose:
        return tuple(range(last, -1, -1))
    if transpose is False or shape[0] > max(shape[1:]) or shape == (shape[0],) * 2:
        return (0, *range(last, 0, -1))
    raise ValueError(
        f"{name!r} is {_times(shape)}, and its orientation is unclear. Use --transpose for "
        f"{shape[-1]:,} samples of {transposed:,} features, or --no-transpose for {shape[0]:,} "
        f"samples of {as_is:,} features."
    )


def write_array(path: Path, suffix: str, X: Any) -> None:
    """Write an array under the name X; .npz and .mat keep a sparse one sparse."""
    if suffix in (".npz", ".mat") and not sparse.issparse(X):
        require_memory(X.shape, X.dtype.itemsize, f"A matrix in a {suffix} file")
        X = np.asarray(X)
    elif suffix not in (".npz", ".mat"):
        require_room(path, X.shape, X.dtype.itemsize)
    if suffix == ".mat":
        import scipy.io

        scipy.io.savemat(path, {"X": X}, appendmat=False, do_compression=True)
    elif suffix in (".h5", ".hdf5"):
        import h5py

        with h5py.File(path, "w") as store:
            dataset = store.create_dataset("X", X.shape, X.dtype)
            for rows in row_chunks(X):
                dataset[rows] = cells(X, rows)
    else:
        with path.open("wb") as file:  # Given a name, NumPy would add an extension to ".NPY".
            if suffix == ".npy":
                header = {"descr": X.dtype.str, "fortran_order": False, "shape": X.shape}
                np.lib.format.write_array_header_1_0(file, header)
                for rows in row_chunks(X):
                    file.write(cells(X, rows).tobytes())
            elif sparse.issparse(X):
                sparse.save_npz(file, X)
            else:
                np.savez_compressed(file, X=X)
