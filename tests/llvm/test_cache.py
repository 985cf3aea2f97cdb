import ctypes
import errno
import mmap
import os
import pwd
import resource
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lanewise as lw
from lanewise.base import disk_cache as cache
from lanewise.base.disk_cache import DiskCache
from lanewise.base.memory import address_of
from lanewise.lang.control import finish
from lanewise.lang.host import find_target
from lanewise.llvm import code
from tests.processes import python

PARTS = [b"first", b"", bytes(range(70))]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("LANEWISE_CACHE_MB", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def entry(root):
    assert DiskCache("models").write("a", PARTS)
    return root / "models/a.lanewise"


def read(name="a"):
    parts = DiskCache("models").read(name)
    return parts and [part.tobytes() for part in parts]


def test_parts_come_back_aligned(entry):
    assert (read(), read("b")) == (PARTS, None)
    assert address_of(DiskCache("models").read("a")[2]) % 64 == 0


def test_any_flipped_bit_or_other_length_is_a_miss(entry):
    whole = entry.read_bytes()
    number = int.from_bytes(whole)
    flipped = [(number ^ 1 << bit).to_bytes(len(whole)) for bit in range(0, 8 * len(whole), 3)]
    cut = [whole[:length] for length in range(0, len(whole), 3)]
    for damaged in (*flipped, *cut, whole + b"\0", bytes(len(whole))):
        entry.write_bytes(damaged)
        assert read() is None
    assert DiskCache("models").write("a", PARTS)
    assert read() == PARTS


def test_an_entry_under_another_name_is_a_miss(entry):
    shutil.copy(entry, entry.with_stem("b"))
    assert read("b") is None


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")])
def test_what_is_no_file_is_a_miss(entry, make):
    entry.unlink()
    make(entry)
    assert read() is None


def test_damaged_code_is_compiled_again(root):
    def answer(x):
        finish(x + 41)

    def result_and_compiles():
        before = code.counts.compiled
        (function,) = code.load([code.Routine(answer)], find_target())
        del code._loaded[function.file.symbol]
        result = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(function.address)(1)
        return result, code.counts.compiled - before

    assert [result_and_compiles(), result_and_compiles()] == [(42, 1), (42, 0)]
    (path,) = root.glob("code/*")
    path.write_bytes(path.read_bytes().replace(bytes([41]), bytes([40])))
    assert [result_and_compiles(), result_and_compiles()] == [(42, 1), (42, 0)]


def test_among_many_writers_a_reader_sees_only_whole_entries(entry):
    versions = [[bytes([number]) * (50_000 + number)] for number in range(6)]

    def write_and_read(parts):
        return [DiskCache("models").write("a", parts) and read() in versions for _ in range(20)]

    with ThreadPoolExecutor(len(versions)) as pool:
        assert all(map(all, pool.map(write_and_read, versions)))
    assert list(entry.parent.iterdir()) == [entry]


def test_a_kill_in_the_middle_of_a_write_leaves_the_old_entry_and_in_time_nothing_else(entry):
    program = """
import resource, signal
from lanewise.base.disk_cache import DiskCache
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
DiskCache("models").write("a", [bytes(1_000_000)])
"""
    assert python(program, check=False).returncode == -signal.SIGXFSZ
    (draft,) = set(entry.parent.iterdir()) - {entry}
    assert (draft.stat().st_size, read()) == (500_000, PARTS)
    DiskCache("models").trim()
    assert draft.exists(), "its writer may still be at work"
    os.utime(draft, (0, 0))
    DiskCache("models").trim()
    assert list(entry.parent.iterdir()) == [entry]


def test_a_full_disk_leaves_the_old_entry_and_nothing_else(entry, monkeypatch):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        written = DiskCache("models").write("a", [bytes(100_000)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", refuse)
    assert not written
    assert not DiskCache("models").write("a", [b"new"])
    assert (list(entry.parent.iterdir()), read()) == ([entry], PARTS)


@pytest.mark.parametrize("named", ["", "~/cache"])
def test_without_a_home_nothing_is_written(tmp_path, monkeypatch, named):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LANEWISE_CACHE", named)
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert not DiskCache("models").write("a", PARTS)
    assert (read(), list(tmp_path.iterdir())) == (None, [])


def test_the_usual_folder_is_private(tmp_path, monkeypatch):
    monkeypatch.delenv("LANEWISE_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert DiskCache("models").write("a", PARTS)
    (folder,) = tmp_path.rglob("lanewise")
    assert folder.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
@pytest.mark.parametrize("level", [0, 1, 2])
def test_what_others_can_write_to_is_not_used(entry, level, mode):
    (entry, *entry.parents)[level].chmod(mode)
    assert read() is None
    assert DiskCache("models").write("b", PARTS) == (level == 0)


def test_what_another_user_owns_is_not_used(entry, monkeypatch):
    if os.geteuid() == 0:
        os.chown(entry, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert read() is None


def test_a_cache_that_is_deleted_comes_back(root):
    disk = DiskCache("models")
    assert disk.write("a", PARTS)
    shutil.rmtree(root)
    assert disk.read("a") is None
    assert disk.write("a", PARTS)


def test_past_the_limit_what_was_used_longest_ago_goes_and_no_other_file(root, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MB", "1")
    disk, third = DiskCache("models"), [bytes(300_000)]
    for age, name in enumerate("cba", 1):
        assert disk.write(name, third)
        os.utime(root / f"models/{name}.lanewise", (0, time.time() - age * 86400))
    (root / "models/mine.onnx").write_bytes(bytes(2 << 20))
    assert read("a")
    assert disk.write("d", third)
    assert not disk.write("too large", [bytes(1 << 20)])
    assert sorted(path.stem for path in root.glob("models/*")) == ["a", "c", "d", "mine"]


def test_a_limit_of_zero_writes_nothing_and_a_bad_one_is_an_error(root, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MB", "0")
    assert not DiskCache("code").write("a", PARTS)
    assert not root.exists()
    monkeypatch.setenv("LANEWISE_CACHE_MB", "2G")
    with pytest.raises(lw.ArgumentError, match="LANEWISE_CACHE_MB is '2G'"):
        DiskCache("code")


def is_mapped(array):
    while hasattr(array, "base"):
        array = array.base
    return isinstance(getattr(array, "obj", None), mmap.mmap)


def test_a_large_part_is_mapped_and_checked_only_once_its_file_has_been_touched(entry, monkeypatch):
    def longest_checked():
        lengths.clear()
        assert read() == PARTS
        return max(lengths)

    lengths, checksum = [], cache._checksum
    monkeypatch.setattr(cache, "_checksum", lambda x, y: lengths.append(len(y)) or checksum(x, y))
    monkeypatch.setattr(cache, "LEAST_MAPPED_BYTES", 64)
    assert list(map(is_mapped, DiskCache("models").read("a"))) == [False, False, True]
    assert longest_checked() < 128
    entry.touch()
    assert [longest_checked(), longest_checked() < 128] == [128, True]
    entry.write_bytes(entry.read_bytes().replace(PARTS[2], PARTS[2][::-1]))
    assert read() is None
