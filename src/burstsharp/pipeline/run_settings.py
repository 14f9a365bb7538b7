"""`Result.settings`: the keywords of `super_resolve` that repeat a run."""

from dataclasses import asdict
from typing import Any

from burstsharp import options
from burstsharp.pipeline.config import RunConfig
from burstsharp.pipeline.inputs import (
    BurstInputs,
    InputOptions,
    format_option,
)


def build_settings(
    config: RunConfig, input_options: InputOptions, inputs: BurstInputs, psf: options.PsfOption
) -> dict[str, Any]:
    """Build the JSON-ready keyword arguments of `super_resolve` that repeat this run."""
    frame_indices, model_paths = inputs.frame_indices, [str(path) for path in config.model_paths]
    settings = {
        "scale": config.scale,
        "method": config.method_name,
        "reference": inputs.reference_index,
        "motion": config.motion,
        "merge": config.merge,
        "frames": None
        if inputs.track_indices
        else f"{frame_indices.start}:{frame_indices.stop}:{frame_indices.step}",
        "roi": None if input_options.roi is None else ",".join(map(str, inputs.file_region)),
        "exclude": ",".join(map(str, inputs.excluded_indices)) or None,
        "keep": config.keep_count,
    }
    if quadrilateral := config.quadrilateral:
        settings |= {"roi": None, "rectify": quadrilateral.format_corners(), "aspect": quadrilateral.aspect}
    settings = config.adjustment.update_settings(settings) | config.stacking.settings
    settings |= {name: value for name, value in asdict(config.degradation).items() if value != "auto"}
    file_options = {
        "psf": psf,
        "mask": input_options.mask,
        "dark": input_options.dark,
        "flat": input_options.flat,
        "gyro": input_options.gyro,
        "frame_times": input_options.frame_times,
    }
    settings |= {name: format_option(value) for name, value in file_options.items() if value is not None}
    model_setting = model_paths[0] if len(model_paths) == 1 else model_paths or None
    return {name: value for name, value in (*settings.items(), ("model", model_setting)) if value is not None}
