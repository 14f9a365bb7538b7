"""The solver's design rules: who may assign its state, and what a new method requires.

The static checks match names in the syntax tree, without type inference. Import layers are checked by
import-linter instead.
"""

import ast
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scenes.synthetic import compute_psnr, make_dead_leaves

import burstsharp
from burstsharp.estimation.cross_validation import clear_validation_mask
from burstsharp.estimation.image_estimation import run_map_iterations
from burstsharp.methods import stages
from burstsharp.methods.method import Method
from burstsharp.methods.registry import METHODS
from burstsharp.simulation import simulate_burst

PACKAGE_DIRECTORY = Path(burstsharp.__file__).parent


@cache
def parse_package():
    """Return the syntax tree of each module, by its POSIX path relative to the package."""
    return {
        path.relative_to(PACKAGE_DIRECTORY).as_posix(): ast.parse(path.read_bytes())
        for path in PACKAGE_DIRECTORY.rglob("*.py")
    }


def find_definition(tree, name):
    """Return the only class or function called `name` in `tree`."""
    [definition] = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name
    ]
    return definition


def iter_assigned_attributes(tree):
    """Yield the attribute node of each `x.name` or `x.name[...]` that is assigned, augmented or deleted."""
    for node in ast.walk(tree):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            # `x.name.flat[i] = ...` and `x.name.field = ...` modify `x.name` too.
            while isinstance(node, ast.Attribute | ast.Subscript):
                if isinstance(node, ast.Attribute):
                    yield node
                node = node.value


@cache
def get_state_attribute_names():
    """Return the names of the instance attributes of `Tile` and `FrameSamples`."""
    trees = parse_package()
    classes = (
        find_definition(trees["estimation/tile.py"], "Tile"),
        find_definition(trees["estimation/frame_samples.py"], "FrameSamples"),
    )
    return {
        node.attr
        for definition in classes
        for node in iter_assigned_attributes(definition)
        if ast.unparse(node.value) == "self"
    }


def find_state_assignments(tree):
    """Return the line numbers at which such an attribute is assigned on an object other than `self`."""
    return [
        node.lineno
        for node in iter_assigned_attributes(tree)
        if node.attr in get_state_attribute_names() and ast.unparse(node.value) != "self"
    ]


def find_psf_assignments(tree):
    """Return the line numbers of the `replace` and `BurstModel` calls that pass `psf=`.

    `replace(config, ...)` is exempt: it copies a `RunConfig`, whose `psf` is the option's value.
    """
    return [
        node.lineno
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
        and ast.unparse(node.func).rpartition(".")[2] in {"replace", "BurstModel"}
        and any(keyword.arg == "psf" for keyword in node.keywords)
        and [ast.unparse(argument) for argument in node.args] != ["config"]
    ]


@pytest.mark.parametrize(
    ("find_violations", "source"),
    [
        (find_state_assignments, "tile.estimate = image"),
        (find_state_assignments, "self._tile.estimate += image"),
        (find_state_assignments, "samples.robust_weight[mask] = 0"),
        (find_state_assignments, "count, tile.reference.values.flat[0] = 1, 2"),
        (find_psf_assignments, "dataclasses.replace(model, psf=psf)"),
        (find_psf_assignments, "BurstModel(frames=frames, psf=psf)"),
    ],
)
def test_static_checks_detect_violations(find_violations, source):
    assert find_violations(ast.parse(source)) == [1]


def test_tile_state_is_assigned_only_in_the_estimation_package():
    violations = [
        f"{path}:{line_number}"
        for path, tree in parse_package().items()
        if not path.startswith("estimation/")
        for line_number in find_state_assignments(tree)
    ]
    assert violations == []


def test_model_psf_is_assigned_only_by_replace_psf():
    trees = parse_package()
    [allowed_line_number] = find_psf_assignments(find_definition(trees["estimation/model.py"], "replace_psf"))
    locations = [
        f"{path}:{line_number}" for path, tree in trees.items() for line_number in find_psf_assignments(tree)
    ]
    assert locations == [f"estimation/model.py:{allowed_line_number}"]


def test_new_method_needs_only_a_record_and_a_registry_entry(monkeypatch):
    def calibrate_motion(model, tiles):
        return stages.register_to_map_estimate(model, tiles, max_round_count=2)

    def reconstruct_tile(model, tile):
        clear_validation_mask(tile)
        run_map_iterations(model, tile, 20)
        reconstructed_tiles.append(tile)

    reconstructed_tiles = []
    method = Method(
        calibration_stages=(stages.initialize_estimates, calibrate_motion),
        initialize_tile=stages.initialize_tile,
        reconstruct_tile=reconstruct_tile,
    )
    monkeypatch.setitem(sys.modules, "custom_method", SimpleNamespace(CUSTOM=method))
    monkeypatch.setitem(METHODS, "custom", "custom_method:CUSTOM")
    burst = simulate_burst(make_dead_leaves((96, 96)).mean(2), frames=8)

    result, baseline = (
        burstsharp.super_resolve(burst.frames, method=name, psf=0.4, reference=0)
        for name in ("custom", "average")
    )

    assert (result.method, len(reconstructed_tiles)) == ("custom", 1)
    assert np.shape(result.image) == burst.truth.shape
    assert compute_psnr(result.image, burst.truth) > compute_psnr(baseline.image, burst.truth) + 2
