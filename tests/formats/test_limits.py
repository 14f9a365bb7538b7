"""The memory limit, on simulated cgroup hierarchies and on a simulated Windows."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the simulations replace Linux's /proc files")

PRINT_LIMIT = (
    "from burstsharp.formats.limits import get_memory_limit_bytes\n{setup}\nprint(get_memory_limit_bytes())"
)


def measure_memory_limit(setup):
    """Return the limit in a new process, because it is cached, after running the statements `setup`."""
    command = [sys.executable, "-c", PRINT_LIMIT.format(setup=setup)]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


@pytest.mark.parametrize("version", [1, 2])
def test_limit_of_an_ancestor_cgroup_applies(tmp_path, version):
    mount_point = tmp_path / "hierarchy"
    if version == 1:
        limit_name, usage_name, no_limit = "memory.limit_in_bytes", "memory.usage_in_bytes", 2**63 - 4096
        membership, mount_type = "4:memory:/pod/container", "cgroup cgroup rw,memory"
    else:
        limit_name, usage_name, no_limit = "memory.max", "memory.current", "max"
        membership, mount_type = "0::/pod/container", "cgroup2 cgroup2 rw"
    for group, limit in {"": no_limit, "pod": 500_000_000, "pod/container": no_limit}.items():
        (directory := mount_point / group).mkdir()
        (directory / limit_name).write_text(f"{limit}\n")
        (directory / usage_name).write_text("1000\n")
        (directory / "memory.stat").write_text("inactive_file 0\ntotal_inactive_file 0\n")
        (directory / "cgroup.controllers").write_text("memory\n")
    (tmp_path / "cgroup").write_text(membership + "\n")
    (tmp_path / "mountinfo").write_text(f"40 36 0:36 / {mount_point} rw - {mount_type}\n")
    setup = (
        f"import pathlib, proclimits._cgroup as cgroup; root = pathlib.Path({str(tmp_path)!r})\n"
        "cgroup._PROC_SELF_CGROUP, cgroup._PROC_SELF_MOUNTINFO = root / 'cgroup', root / 'mountinfo'"
    )
    assert measure_memory_limit(setup) == 500_000_000


def test_limit_on_windows_is_the_physical_memory():
    setup = (
        "import sys, proclimits; sys.platform = 'win32'; sys.modules['resource'] = None\n"
        "proclimits.get_machine_memory_bytes, proclimits.get_memory_budget = lambda: 8e9, lambda: None"
    )
    assert measure_memory_limit(setup) == 8e9


def test_address_space_limit_applies():
    setup = "import resource; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))"
    assert measure_memory_limit(setup) == 1e9
