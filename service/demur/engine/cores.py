"""Counts the cores that this process may use. Libraries count the host's, even in a container."""

import os
from pathlib import Path


def available_cores(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """Returns the cores that both the process's CPU affinity and its cgroup quotas allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [_quota(group) for group in _groups(cgroups, membership)]
    limits = [limit for limit in (cores or 1, *quotas) if limit]
    return max(1, int(min(limits)))


def _groups(root: Path, membership: Path) -> list[Path]:
    """Lists this process's cgroups and their ancestors, since any of them may hold the quota."""
    groups = []
    for line in _text(membership).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            group = Path(name.lstrip("/"))
            mount = root / "cpu" if controllers else root  # only version 1 names controllers
            groups += [mount / path for path in (group, *group.parents)]
    return groups


def _quota(group: Path) -> float | None:
    """Returns a cgroup's quota in cores, or None if it has none."""
    if version_2 := _text(group / "cpu.max"):
        quota, period = version_2.split()
    else:
        quota = _text(group / "cpu.cfs_quota_us")
        period = _text(group / "cpu.cfs_period_us")
    return int(quota) / int(period) if quota.isdigit() else None


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
