"""The options of a run that do not depend on the burst, validated and loaded once."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

from burstsharp import formats, options
from burstsharp.errors import InputError
from burstsharp.estimation.model import MERGE_MODES
from burstsharp.findings import DegradationOptions, parse_degradation_options
from burstsharp.geometry import MOTION_DOF_COUNTS
from burstsharp.imaging.adjustment import Adjustment
from burstsharp.imaging.inference import SHIPPED_NETWORKS, get_shipped_model_path
from burstsharp.imaging.psf import DEFAULT_BASE_SIGMA_LR, Psf
from burstsharp.methods.drizzle import build_drizzle_method
from burstsharp.methods.method import Method
from burstsharp.methods.registry import METHODS, load_method
from burstsharp.pipeline.devices import Device, open_device
from burstsharp.pipeline.rectification import CornersOption, Quadrilateral, parse_quadrilateral
from burstsharp.pipeline.stacking_options import StackingOptions, parse_stacking_options
from burstsharp.pipeline.tiling import TilingConfig

type FilePath = str | PathLike[str]

DEFAULT_TILING = TilingConfig()


@dataclass(frozen=True)
class RunConfig:
    """The validated options that registration, calibration and reconstruction read."""

    scale: float
    method_name: str
    method: Method
    """With the networks of `model_paths` bound."""
    model_paths: tuple[Path, ...]
    motion: str
    merge: str
    psf: Psf | None
    """None if it is to be estimated."""
    psf_family: str
    """The family of an estimated PSF: `auto`, `gaussian`, `disk` or `line`."""
    degradation: DegradationOptions
    keep_count: int | None
    """None keeps all frames."""
    device: Device | None
    """None for the CPU."""
    tiling: TilingConfig
    stacking: StackingOptions
    adjustment: Adjustment
    quadrilateral: Quadrilateral | None
    """None unless the output is rectified."""


def parse_run_config(
    *,
    scale: float = 2.0,
    method: str = "learned",
    model: FilePath | Sequence[FilePath] | None = None,
    motion: str = "auto",
    merge: str = "auto",
    interlace: str = "auto",
    native_scale: str | float = "auto",
    cfa: str = "auto",
    sensor_defects: str = "auto",
    psf_variation: str = "auto",
    tone_map: str = "auto",
    psf: options.PsfOption = "auto",
    keep: int | str | None = None,
    pixfrac: float | None = None,
    save_weights: bool = False,
    save_variance: bool = False,
    device: str = "cpu",
    sharpness: float = 1.0,
    denoise: float = 1.0,
    rectify: CornersOption | None = None,
    aspect: str | float | None = None,
) -> RunConfig:
    """Validate these options of `super_resolve`, and load the PSF and model files that they name.

    Raises:
        InputError: An option is invalid, or does not apply to the method.
    """
    scale = options.parse_scale(scale)
    method_name = options.parse_choice("method", method, METHODS)
    motion = options.parse_choice("motion", motion, MOTION_DOF_COUNTS)
    record, model_paths = load_method(method_name), _resolve_model_paths(model)
    if rectify is not None and method_name == "m3cam":
        detail = "the m3cam method's network computes only the reference's view; choose another method"
        raise InputError(detail, option="rectify")
    stacking = parse_stacking_options(method_name, keep, pixfrac, save_weights, save_variance)
    if stacking.pixfrac:
        record = build_drizzle_method(stacking.pixfrac)
        if str(tone_map).lower() == "auto":  # a bracket is solved on a logarithmic scale, which loses flux
            tone_map = "off"
    if model_paths:
        if record.bind_models is None:
            raise InputError(
                f"the {method_name} method uses no model; leave out one of the two options", option="model"
            )
        record = record.bind_models(record, model_paths)
    config = RunConfig(
        scale=scale,
        method_name=method_name,
        method=record,
        model_paths=model_paths,
        motion=motion,
        merge=options.parse_choice("merge", merge, MERGE_MODES),
        psf=load_psf(psf),
        psf_family=options.parse_psf_family(psf),
        degradation=parse_degradation_options(
            interlace=interlace,
            native_scale=native_scale,
            cfa=cfa,
            sensor_defects=sensor_defects,
            psf_variation=psf_variation,
            tone_map=tone_map,
        ),
        keep_count=None if stacking.keep_fraction else options.parse_keep(keep) or record.default_keep_count,
        device=open_device(device, method_name),
        tiling=DEFAULT_TILING,
        stacking=stacking,
        adjustment=Adjustment().override_strengths(sharpness, denoise),
        quadrilateral=parse_quadrilateral(rectify, aspect),
    )
    stacking.check_conflicts(
        motion, config.merge, config.degradation, config.adjustment, is_rectified=rectify is not None
    )
    return config


def select_keywords(function: Callable[..., object], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `arguments` that name a parameter of `function`.

    The entry points forward their options with it, so an option is listed only in signatures.
    """
    return {name: arguments[name] for name in inspect.signature(function).parameters if name in arguments}


def _resolve_model_paths(model: FilePath | Sequence[FilePath] | None) -> tuple[Path, ...]:
    """Convert `--model` to paths.

    A shipped network's name stands for its file, unless a file has that name.
    """
    names = [] if model is None else [model] if isinstance(model, str | PathLike) else model
    return tuple(
        get_shipped_model_path(name) if name in SHIPPED_NETWORKS and not Path(name).is_file() else Path(name)
        for name in map(str, names)
    )


def load_psf(option: options.PsfOption) -> Psf | None:
    """Return the PSF that a `--psf` value describes or names, or None if it is to be estimated."""
    parsed = options.parse_psf(option)
    if parsed is None:
        return None
    if isinstance(parsed, options.PsfShape):
        kind, size_lr, angle_degrees = parsed
        base_sigma = DEFAULT_BASE_SIGMA_LR if kind == "line" else 0.0
        return Psf(kind, size_lr, angle_degrees=angle_degrees, base_sigma=base_sigma)  # type: ignore[arg-type]
    return Psf("measured", 1.0, formats.read_psf(parsed))


def parse_count(option: str, count: int | None) -> int | None:
    """Return `count` if it is None or a positive integer, and otherwise raise InputError for `option`."""
    if count is not None and not (isinstance(count, Integral) and count >= 1):
        raise InputError(
            "not a whole number from 1 up; leave it out for the default", option=option, value=count
        )
    return count
