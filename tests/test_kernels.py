import errno
import importlib.util
import logging
import sys
import tempfile

import numba
import pytest
from numba.core import caching

from zoo.core import kernels

SOURCE = """
import numpy as np
from zoo.core.kernels import allocating_kernel, kernel

@kernel
def double(x):
    return {factor} * x

@allocating_kernel
def total(n):
    return np.arange(n).sum()

@kernel
def allocates(n):
    return np.arange(n).sum()
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports the kernels afresh on each call, as a new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def load(factor=2):
        path = tmp_path / "loops.py"
        path.write_text(SOURCE.format(factor=factor))
        kernels._checksum_of_kernels.cache_clear()
        spec = importlib.util.spec_from_file_location("loops", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "loops", module)
        exec(compile(path.read_text(), path, "exec"), module.__dict__)
        return module

    return load


@pytest.fixture
def warnings(monkeypatch):
    said = []
    monkeypatch.setattr(kernels, "warn_once", said.append)
    return said


def is_cached(load):
    double = load().double
    assert double(4) == 8
    return bool(double.stats.cache_hits)


def test_a_second_run_loads_from_the_cache(load, warnings):
    assert [is_cached(load), is_cached(load), warnings] == [False, True, []]


def test_only_a_run_that_compiles_says_so(load, caplog):
    caplog.set_level(logging.INFO, "zoo")
    for expected in (1, 0):
        kernels.announce_compilation.cache_clear()
        caplog.clear()
        load().total(3)
        assert caplog.text.count("Compiling the solvers") == expected
    kernels.announce_compilation()


def test_a_change_to_a_neighbouring_file_of_kernels_renews_the_cache(load, tmp_path):
    is_cached(load)
    (tmp_path / "plain.py").write_text("x = 1")
    assert is_cached(load)
    (tmp_path / "called.py").write_text(SOURCE.format(factor=3))
    assert not is_cached(load)


def test_only_an_allocating_kernel_may_allocate(load):
    module = load()
    assert module.total(4) == 6
    with pytest.raises(numba.TypingError):
        module.allocates(4)


def zero_the_machine_code(content):
    middle = len(content) // 4
    return content[:middle] + bytes(64) + content[middle + 64 :]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda x: x[: len(x) // 2], lambda x: x[::-1], zero_the_machine_code]
)
def test_a_damaged_cache_is_replaced(load, tmp_path, suffix, damage):
    is_cached(load)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [is_cached(load), is_cached(load)] == [False, True]


def failing(number):
    def fail(*args, **kwargs):
        raise OSError(number, "refused")

    return fail


def test_kernels_run_where_no_folder_is_writable(load, monkeypatch, warnings):
    monkeypatch.setattr(tempfile, "TemporaryFile", failing(errno.EROFS))
    assert not is_cached(load)
    assert load().total(4) == 6
    assert "NUMBA_CACHE_DIR" in warnings[0]


def test_kernels_run_on_a_full_disk(load, monkeypatch, warnings):
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", failing(errno.ENOSPC))
    assert not is_cached(load)
    assert "NUMBA_CACHE_DIR" in warnings[0]


def test_a_disk_that_fills_up_does_not_bring_old_code_back(load, monkeypatch, warnings):
    assert load(factor=30).double(1) == 30
    with monkeypatch.context() as patch:
        patch.setattr(caching.IndexDataCacheFile, "_save_data", failing(errno.ENOSPC))
        assert not is_cached(load)
    assert not is_cached(load)
