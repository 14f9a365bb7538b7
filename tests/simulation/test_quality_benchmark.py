"""The floors and the exit status of benchmarks/quality.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from burstsharp.methods.registry import METHODS

quality = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "quality.py")))


def test_every_method_has_a_floor_in_every_suite():
    floor_counts = {method: len(floors) for method, floors in quality.FLOORS_DB.items()}
    assert floor_counts == dict.fromkeys(METHODS, len(quality.SUITES))


def test_only_the_method_under_its_floor_fails_the_run(monkeypatch, capsys):
    monkeypatch.setitem(quality.FLOORS_DB, "average", [99] * len(quality.SUITES))
    with pytest.raises(SystemExit, match=r"^average on clean-x4: gain \S+ dB < floor 99.00 dB$"):
        quality.run_benchmark(methods=["draft", "average"], suites=["clean-x4"])
    assert capsys.readouterr().out.splitlines()[-1].startswith("| clean-x4 |")
