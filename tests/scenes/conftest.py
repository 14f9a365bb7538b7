"""Fixtures for the end-to-end tests on synthetic scenes."""

from dataclasses import replace
from functools import partial

import pytest

from burstsharp import super_resolve
from burstsharp.pipeline import config


@pytest.fixture(params=["learned", "joint"])
def resolve(request):
    """Return `super_resolve` with `reference=0`, once for each of the two main methods."""
    return partial(super_resolve, method=request.param, reference=0)


@pytest.fixture
def set_tiling(monkeypatch):
    """Return a function that overrides `TilingConfig` fields for the runs and `Zoom`s created afterwards."""

    def override_limits(**limits):
        monkeypatch.setattr(config, "DEFAULT_TILING", replace(config.DEFAULT_TILING, **limits))

    return override_limits
