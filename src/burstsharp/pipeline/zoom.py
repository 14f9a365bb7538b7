"""`Zoom`: registration and calibration run once, and each requested region is then solved as a tile."""

from collections import OrderedDict
from collections.abc import Sequence
from math import ceil
from threading import Lock
from typing import Any

from burstsharp import formats, options
from burstsharp.arrays import FloatArray
from burstsharp.errors import InputError
from burstsharp.geometry import Box
from burstsharp.imaging.adjustment import Adjustment, ImageLayers, compute_filter_radius
from burstsharp.parallel import use_thread_pool
from burstsharp.pipeline.config import parse_run_config, select_keywords
from burstsharp.pipeline.frame_conversion import get_output_metadata
from burstsharp.pipeline.inputs import InputOptions, open_inputs
from burstsharp.pipeline.output_view import OutputView, get_residual_extras
from burstsharp.pipeline.progress import Progress, scale_progress
from burstsharp.pipeline.reconstruction import calibrate
from burstsharp.pipeline.registration import register_burst
from burstsharp.pipeline.run import check_output_limit
from burstsharp.pipeline.tile_layout import convert_config
from burstsharp.pipeline.tiling import compute_output_size
from burstsharp.result import squeeze_single_channel

_CACHED_REGION_COUNT = 4  # chosen


class Zoom:
    """Holds the frames and a calibrated model, and reconstructs any region on request. Threads may share it.

    The keywords are those of `super_resolve`, except `roi`, `rectify`, `extras`, `renderable` and `check`.
    The scale must be an integer.

    Attributes:
        reference: As in `Result`, as are `findings`, `notes` and `warnings`.
    """

    def __init__(
        self,
        source: formats.Source,
        *,
        threads: int | None = None,
        progress: Progress | None = None,
        **settings: Any,
    ) -> None:
        config = parse_run_config(
            **{name: settings.pop(name) for name in select_keywords(parse_run_config, settings)}
        )
        config.stacking.check_supported_by("Zoom")
        if config.scale % 1 or settings.get("roi") is not None or config.quadrilateral:
            raise InputError(
                "Zoom takes a whole scale, and an upright region with each call; or use super_resolve"
            )
        self._thread_count, self._config = options.parse_threads(threads), config
        with use_thread_pool(self._thread_count):
            inputs = open_inputs(
                source,
                InputOptions(
                    **settings, degradation=config.degradation, allows_still=config.stacking.allows_still
                ),
                progress=scale_progress(progress, 0, 0.2),
            )
            registration = register_burst(inputs, config, scale_progress(progress, 0.2, 0.5))
            inputs.loader.clear_cache()
            calibration_progress = scale_progress(progress, 0.5, 1, "Calibrating")
            solved_config = convert_config(config, registration.model, inputs.loader.conversion.coordinates)
            self._reconstructor = calibrate(
                registration.model, solved_config, calibration_progress, is_interactive=True
            )
        self._conversion, self._solved_scale = inputs.loader.conversion, solved_config.scale
        self._metadata = get_output_metadata(inputs.file_metadata, config.degradation)
        blur, pixel_scale = OutputView(inputs.file_region, config, None).build_blur(
            self._reconstructor.model, self._conversion, self._metadata.channels
        )
        self._margin_lr = ceil(compute_filter_radius(blur, pixel_scale) / config.scale)
        self._layers: OrderedDict[Box, ImageLayers] = OrderedDict()
        self._layers_lock = Lock()
        self.findings = self._reconstructor.model.findings
        self.reference, self.notes, self.warnings = (
            inputs.reference_index,
            inputs.notes,
            registration.warnings,
        )

    def __call__(
        self, roi: str | Sequence[int], *, sharpness: float | None = None, denoise: float | None = None
    ) -> FloatArray:
        """Reconstruct (x, y, width, height) of the reference, laid out as `Result.image`.

        `sharpness` and `denoise` override the constructor's. Unless both are 1, the last four regions stay
        solved, so a call that changes only these values takes the time of `Result.render_region`.
        """
        box, scale = options.parse_roi(roi, self._metadata.size, "the burst"), int(self._config.scale)
        adjustment = self._config.adjustment.override_strengths(sharpness, denoise)
        check_output_limit(compute_output_size(box, scale), self._metadata)
        with use_thread_pool(self._thread_count):
            if adjustment == Adjustment():
                return squeeze_single_channel(self._solve_layers(box, has_residual=False).render(adjustment))
            # The margin gives the filters their context, so that adjacent regions join.
            padded_box = box.pad(self._margin_lr).intersect(Box(0, 0, *self._metadata.size))
            crop = Box(*(scale * value for value in box.relative_to(padded_box)))
            # A copy, since an adjustment without effect returns a view of the cached image.
            return squeeze_single_channel(self._get_layers(padded_box).render(adjustment, crop).copy())

    def _get_layers(self, box: Box) -> ImageLayers:
        """Return the layers of `box` from the cache, or solve them and evict the least recently used."""
        layers = self._layers.get(box) or self._solve_layers(box, has_residual=True)
        with self._layers_lock:
            self._layers[box] = layers
            self._layers.move_to_end(box)
            if len(self._layers) > _CACHED_REGION_COUNT:
                self._layers.popitem(last=False)
        return layers

    def _solve_layers(self, box: Box, *, has_residual: bool) -> ImageLayers:
        """Reconstruct `box` of the reference."""
        reconstruction = self._reconstructor.reconstruct(
            self._conversion.convert_box(box), extras=get_residual_extras(self._config, has_residual)
        )
        return OutputView(box, self._config, None).build_layers(
            self._reconstructor.model, reconstruction, self._conversion, self._solved_scale
        )
