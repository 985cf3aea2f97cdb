import pytest

from lanewise.runtime.power import Clusters, read_clusters

CAPACITY, FREQUENCY = "cpu_capacity", "cpufreq/cpuinfo_max_freq"
SIBLINGS = "topology/thread_siblings_list"
PHONE = {CAPACITY: [400] * 4 + [870] * 3 + [1024]}


@pytest.mark.parametrize(
    ("settings", "online", "allowed", "fast", "efficient"),
    [
        (PHONE, "0-7", range(8), (7, 4, 5, 6), (0, 1, 2, 3)),
        (PHONE, "0,2-4,6", range(8), (4, 6), (0, 2, 3)),
        (PHONE, "0-7", {1, 2}, (), (1, 2)),
        (PHONE, "0-7", {5, 7}, (7, 5), ()),
        ({FREQUENCY: [2_400_000] * 2 + [1_800_000] * 2}, "0-3", range(4), (0, 1), (2, 3)),
        ({CAPACITY: [1024] * 3, FREQUENCY: [3, 5, 5]}, "0-2", range(3), (1, 2), (0,)),
        ({CAPACITY: [1024, 400], FREQUENCY: [2, 3]}, "0-1", range(2), (0,), (1,)),
        ({FREQUENCY: [5000, 5200, 5000]}, "0-2", range(3), (1, 0, 2), ()),
        ({SIBLINGS: ["0-1", "0-1", "2-3", "2-3"]}, "0-3", range(4), (0, 2, 1, 3), ()),
        ({CAPACITY: [400, "unknown", 1024]}, "0-2", range(3), (0, 1, 2), ()),
        ({}, "", {70, 3}, (3, 70), ()),
    ],
)
def test_clusters_are_read_from_the_system(tmp_path, settings, online, allowed, fast, efficient):
    (tmp_path / "online").write_text(f"{online}\n")
    for name, values in settings.items():
        for core, value in enumerate(values):
            path = tmp_path / f"cpu{core}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
    assert read_clusters(allowed, tmp_path) == Clusters(fast, efficient)


@pytest.mark.parametrize(
    ("mode", "threads", "turn", "cores"),
    [
        ("high", 8, 1, (4, 5)),
        ("high", 1, 0, (4,)),
        ("low", 8, 0, (0, 1, 2)),
        ("full", 3, 0, (4, 5, 0)),
        ("full", 6, 0, (4, 5, 0, 1, 2, 4)),
        ("rand_high", 8, 1, (5, 4)),
        ("rand_low", 2, 5, (2, 0)),
    ],
)
def test_a_mode_chooses_cores(mode, threads, turn, cores):
    assert Clusters(fast=(4, 5), efficient=(0, 1, 2)).cores_for(mode, threads, turn) == cores


def test_an_absent_cluster_gives_way_to_the_other():
    assert Clusters(fast=(0, 1)).cores_for("low", 4) == (0, 1)
    assert Clusters(fast=(), efficient=(2,)).cores_for("rand_high", 4, 3) == (2,)
