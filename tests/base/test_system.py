import os

import pytest

from lanewise.base.system import usable_cores


@pytest.mark.parametrize(
    ("files", "allowed", "cores"),
    [
        ({}, 16, 16),
        ({"cpu.max": "max 100000"}, 16, 16),
        ({"cpu.max": "400000 100000"}, 16, 4),
        ({"cpu.max": "400000 100000"}, 3, 3),
        ({"cpu.max": "250000 100000"}, 16, 2),
        ({"cpu.max": "20000 100000"}, 16, 1),
        ({"cpu.max": "1 0"}, 16, 16),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 16, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16, 16),
    ],
)
def test_the_count_honours_affinity_and_quota(tmp_path, monkeypatch, files, allowed, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == cores
