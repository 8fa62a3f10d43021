import itertools
import os
import random

import pytest

from compile_suite.caches.limit import kept_small
from compile_suite.caches.store import cached
from compile_suite.files.text import safe_name
from compile_suite.model import patterns


def test_brackets_are_literal_and_a_plain_name_covers_its_variants():
    assert patterns.matches("a/b[x-1]", "a/b[x-1]")
    assert not patterns.matches("a/b[xy]", "a/bx")
    assert patterns.matches("a/b", "a/b[x]")
    assert not patterns.matches("a/b", "a/bc")


def test_overlap_agrees_with_trying_every_name():
    rng = random.Random(0)
    names = ["".join(letters) for size in range(9) for letters in itertools.product("ab", repeat=size)]
    for _ in range(200):
        first, second = ("".join(rng.choices("ab*?", k=rng.randint(1, 4))) for _ in range(2))
        expected = any(patterns.matches(first, name) and patterns.matches(second, name) for name in names)
        if "*" in first + second and {*first} & {*"*?"} and {*second} & {*"*?"}:
            assert patterns.overlap(first, second) == expected, (first, second)


def test_safe_names_are_distinct_single_components():
    hostile = ["..", ".", "", "a/b", "a\\b", "a\0b", "/etc", "a" * 400, "a" * 401, "a ", "~"]
    names = [safe_name(text) for text in hostile]
    assert len(set(names)) == len(hostile)
    assert all(name.strip(".") and not {*name} & {*"/\\\0"} and len(name) < 200 for name in names)


@pytest.mark.parametrize("damage", [b"", b"garbage", b"x" * 100])
def test_a_damaged_cache_entry_is_made_again(tmp_path, damage):
    assert cached(tmp_path, "key", lambda: b"first") == b"first"
    assert cached(tmp_path, "key", lambda: b"second") == b"first"
    for entry in tmp_path.glob("*/*"):
        entry.write_bytes(damage)
    assert cached(tmp_path, "key", lambda: b"third") == b"third"


def test_an_unwritable_cache_is_survived(tmp_path):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    assert cached(tmp_path / "file" / "cache", "key", lambda: b"made") == b"made"


def test_the_cache_is_cut_to_its_limit_by_last_use(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILE_SUITE_CACHE_GIB", str(2500 / 2**30))
    triton, foreign = tmp_path / "triton" / ("K" * 52) / "kernel.cubin", tmp_path / "triton" / "my" / "notes"
    for file in (triton, foreign):
        file.parent.mkdir(parents=True)
        file.write_bytes(bytes(1000))
    for key in "abc":
        cached(tmp_path / "kernels", key, lambda: bytes(1000))
    for file in tmp_path.rglob("*"):
        os.utime(file, (1, 1))
    with kept_small(tmp_path):
        with kept_small(tmp_path):
            for key in "ac":
                cached(tmp_path / "kernels", key, bytes)
        assert triton.exists()  # the other run may be about to read it
    assert not triton.parent.exists() and foreign.exists()
    assert [len(cached(tmp_path / "kernels", key, bytes)) for key in "abc"] == [1000, 0, 1000]
