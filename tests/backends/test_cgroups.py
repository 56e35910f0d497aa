"""Containers' limits, read from a copy of the files that Linux would show."""

import os

import pytest

from triga.backends.host import cgroups, hostmem, placement
from triga.ranks.place import Place

GIB = 1 << 30


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Lays out the groups of one version, whose mount shows the tree from `root` down."""
    monkeypatch.setattr(cgroups, "PROC", tmp_path)
    monkeypatch.setattr(placement, "_CORES", 64)
    monkeypatch.setattr(placement, "_launcher", lambda: 7)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(hostmem, "_limits", hostmem._limits.__wrapped__)
    monkeypatch.setattr(hostmem, "_physical_bytes", lambda: 64 * GIB)

    def lay_out(version, files, own="/", launcher="/", root="/", ranks=1):
        monkeypatch.setattr(placement, "place", lambda: Place(0, ranks))
        controllers, kind = ("cpu,cpuacct,memory", "cgroup") if version == 1 else ("", "cgroup2")
        mounts = (
            f"30 20 0:9 / {tmp_path}/other rw - cgroup cgroup rw,cpuset\n"
            f"31 20 0:8 {root} {tmp_path}/fs rw shared:4 - {kind} cgroup rw,{controllers}\n"
        )
        texts = {f"fs/{name}": text for name, text in files.items()}
        texts["self/mountinfo"] = mounts
        texts["self/cgroup"] = f"5:cpuset:/\n0:{controllers}:{own}\n"
        texts["7/cgroup"] = f"0:{controllers}:{launcher}\n"
        for name, text in texts.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}")

    return lay_out


def quota_files(version, quotas):
    files = {}
    for group, cores in quotas.items():
        time = cores and round(50_000 * cores)
        if version == 1:
            files[f"{group}/cpu.cfs_quota_us"] = time or -1
            files[f"{group}/cpu.cfs_period_us"] = 50_000
        else:
            files[f"{group}/cpu.max"] = f"{time or 'max'} 50000\n"
    return files


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("quotas", "where", "cores"),
    [
        pytest.param({".": None}, {}, 64, id="no quota"),
        pytest.param({".": 4}, {}, 4, id="a namespace"),
        pytest.param({".": 2.5}, {}, 3, id="a fraction"),
        pytest.param({".": 0.1}, {}, 1, id="under one core"),
        pytest.param({".": 100}, {}, 64, id="more than there are"),
        pytest.param({"a": 3, "a/b": 8, "a/b/c": None}, {"own": "/a/b/c"}, 3, id="nested"),
        pytest.param({".": 8, "b": 5}, {"own": "/pod/b", "root": "/pod"}, 5, id="part of the tree"),
        pytest.param({".": 2}, {"own": "/../b"}, 64, id="outside the namespace"),
        pytest.param({".": 8}, {"ranks": 4}, 2, id="ranks share it"),
        pytest.param({".": 2}, {"ranks": 4}, 1, id="more ranks than cores"),
        pytest.param({".": 32, "a": 6}, {"own": "/a", "ranks": 4}, 6, id="a rank's own"),
    ],
)
def test_threads_follow_the_quota(container, version, quotas, where, cores):
    container(version, quota_files(version, quotas), **where)
    assert placement.own_cores.__wrapped__() == cores


@pytest.mark.parametrize(
    ("version", "limit", "usage", "statistics"),
    [
        (1, "limit_in_bytes", "usage_in_bytes", "inactive_file 0\nactive_file 0\n{0}"),
        (2, "max", "current", "{1}"),
    ],
)
def test_the_page_cache_of_a_whole_job_counts_as_free(container, version, limit, usage, statistics):
    cache = [f"{p}inactive_file {7 * GIB}\n{p}active_file {GIB // 2}\n" for p in ("total_", "")]
    files = {limit: 8 * GIB, usage: 8 * GIB, "stat": statistics.format(*cache)}
    container(version, {f"job/memory.{name}": text for name, text in files.items()}, "/job/task")
    assert hostmem.total_bytes() == 8 * GIB
    assert hostmem._control_groups() == [(8 * GIB, GIB // 2)]
