"""Linux's control groups, by which containers and batch systems limit processor time and memory."""

from __future__ import annotations

import contextlib
from pathlib import Path, PurePosixPath

PROC = Path("/proc")


def folders(controller: str, process: int | str = "self") -> list[Path]:
    """A process's group and those above it, in either version. The limits of all of them bind."""
    found = []
    for version, name in _memberships(controller, process):
        for root, mount in _mounts(controller, version):
            # A container is shown only its own part of the tree, from `root` down.
            if name.is_relative_to(root) and ".." not in (group := name.relative_to(root)).parts:
                found += [mount / level for level in (group, *group.parents)]
    return found


def cpu_quota(folder: Path) -> float | None:
    """How many cores' worth of time a group may use. No limit is spelled "max", or -1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(ValueError):
            quota, period = (int(word) for name in names for word in _text(folder / name).split())
            return quota / period if quota > 0 else None
    return None


def _memberships(controller: str, process: int | str) -> list[tuple[int, PurePosixPath]]:
    rows = (line.split(":", 2) for line in _text(PROC / str(process) / "cgroup").splitlines())
    return [
        (1 if controllers else 2, PurePosixPath(name))
        for _, controllers, name in rows
        if not controllers or controller in controllers.split(",")
    ]


def _mounts(controller: str, version: int) -> list[tuple[str, Path]]:
    """The group that each mount starts at, and where it is mounted."""
    found = []
    for line in _text(PROC / "self" / "mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        is_first = kind == "cgroup" and controller in options.split(",")
        if is_first if version == 1 else kind == "cgroup2":
            root, point = mount.split(" ")[3:5]
            found.append((root.replace(r"\134", "\\"), Path(point)))  # systemd's names have these
    return found


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""
