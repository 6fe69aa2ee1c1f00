"""The kernels' cache on disk."""

import importlib
import sys

import numba
import numpy as np
import pytest

from fixedbatch import jit

HELPER = """
from fixedbatch.jit import subroutine

@subroutine
def step(value):
    return value + {}
"""
KERNEL = """
from fixedbatch.jit import kernel
from cached_helper import step

@kernel
def run(values, at):
    return step(values[at])
"""
VALUES = np.arange(10)[:5]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Imports the kernel as a new process would, with a helper that adds `amount`."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "cached_kernel.py").write_text(KERNEL)

    def start(amount=1):
        (tmp_path / "cached_helper.py").write_text(HELPER.format(amount))
        for name in ("cached_helper", "cached_kernel"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        jit._stamp.cache_clear()
        return importlib.import_module("cached_kernel").run

    return start


def result_and_hits(kernel):
    return kernel(VALUES, 2), sum(kernel.stats.cache_hits.values())


def test_a_damaged_cache_is_built_again(start, tmp_path):
    assert result_and_hits(start()) == (3, 0)
    (file,) = tmp_path.rglob("*.nbc")
    whole = file.read_bytes()
    for spoilt in (b"", whole[:-9], whole[:900] + bytes(100) + whole[1000:]):
        file.write_bytes(spoilt)
        assert result_and_hits(start()) == (3, 0)
        assert result_and_hits(start()) == (3, 1)


def test_a_change_to_an_inlined_subroutine_shows(start):
    assert result_and_hits(start(1)) == (3, 0)
    assert result_and_hits(start(20)) == (22, 0)


def test_bounds_are_checked_though_an_unchecked_kernel_is_cached(start, monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 0)
    assert start()(VALUES, 7) == 8
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    with pytest.raises(IndexError):
        start()(VALUES, 7)
