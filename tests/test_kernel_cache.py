"""Whatever has happened to the cache, a kernel compiles and gives the right answer."""

import errno
import shutil

import numba
import pytest
from numba.core import caching

from partita.arrays.cpu.compiler import kernel


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def new_kernel():
    """As a new process would find it."""

    def tripled(x):
        return 3 * x

    return kernel(tripled)


def is_cached(x=2):
    tripled = new_kernel()
    assert tripled(x) == 3 * x
    return bool(tripled.stats.cache_hits)


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "garbage": lambda content: content[::-1],
    "zeroed inside": lambda content: content[:200] + bytes(100) + content[300:],
}


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_is_mended(folder, files, damage):
    assert not is_cached()
    (path,) = folder.rglob(files)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    assert [is_cached(), is_cached()] == [False, True]


def test_a_damaged_cache_on_a_full_disk(folder, monkeypatch):
    is_cached()
    next(folder.rglob("*.nbi")).write_bytes(b"garbage")
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", full_disk)
    assert [is_cached(), is_cached()] == [False, False]


def test_a_half_written_entry_is_not_taken_for_another(folder, monkeypatch):
    is_cached(2)
    next(folder.rglob("*.nbi")).unlink()
    monkeypatch.setattr(caching.IndexDataCacheFile, "_save_data", full_disk)
    assert [is_cached(0.5), is_cached(0.5)] == [False, False]


def test_a_folder_that_becomes_unwritable(folder):
    tripled = new_kernel()
    shutil.rmtree(folder)
    folder.touch()  # Root ignores permissions.
    assert tripled(2) == 6
