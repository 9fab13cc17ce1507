import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sdkdiff._core.cache import Cache
from sdkdiff._core.digest import digest


def test_arrays_come_back(tmp_path):
    Cache(tmp_path).put("key", {"values": np.arange(3, dtype=np.int16), "error": float("inf")})
    stored = Cache(tmp_path).get("key")
    assert (stored["values"].dtype, stored["values"].tolist(), stored["error"]) == (np.int16, [0, 1, 2], float("inf"))


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-3], lambda data: data[:-1] + b"\xff"])
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    cache = Cache(tmp_path)
    cache.put("key", np.zeros(8))
    (tmp_path / "key").write_bytes(damage((tmp_path / "key").read_bytes()))
    assert cache.get("key") is None


def test_a_deleted_cache_comes_back(tmp_path):
    cache = Cache(tmp_path / "cache")
    cache.put("a", 1)
    shutil.rmtree(tmp_path / "cache")
    cache.put("b", 2)
    assert (cache.get("a"), cache.get("b")) == (None, 2)


def test_an_unwritable_cache_warns_once(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = Cache(tmp_path / "file" / "cache")
    cache.put("a", 1)
    cache.put("b", 2)
    assert cache.get("a") is None
    assert caplog.text.count("not being cached") == 1


def test_the_cap_drops_what_was_used_longest_ago(tmp_path):
    cache = Cache(tmp_path, max_bytes=1_000_000)
    for number in range(40):
        cache.put(str(number), np.zeros(50_000, np.uint8))
        os.utime(tmp_path / str(number), (number, number))
        cache.get("0")
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 1_000_000
    assert [cache.get(key) is not None for key in ("0", "1", "39")] == [True, False, True]


def test_readers_never_see_half_an_entry(tmp_path):
    def write_and_read(value):
        Cache(tmp_path).put("key", np.full(100_000, value))
        return len(set(Cache(tmp_path).get("key").tolist()))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, range(40))) == {1}


def test_digests_tell_near_twins_apart():
    zeros = np.zeros(4, np.float32)
    parts = [zeros, zeros.reshape(2, 2), zeros.view(np.int32), ["a", "b"], ["ab"], [["a"], "b"], 1, "1", 1.0, None]
    assert len({digest(part) for part in parts}) == len(parts)
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1})
