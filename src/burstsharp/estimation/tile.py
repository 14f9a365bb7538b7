"""A rectangle of the output: every frame's samples on it, and the current estimate."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from burstsharp import parallel
from burstsharp.arrays import FloatArray, ToDevice, allocate_zeros
from burstsharp.estimation.frame_samples import FrameSamples
from burstsharp.estimation.model import BurstModel
from burstsharp.estimation.profile import FULL_PROFILE, SolverProfile
from burstsharp.geometry import Box, transform_points
from burstsharp.imaging.blur import Blur
from burstsharp.imaging.color import apply_color_matrix_in_place, build_color_matrix, get_chroma_sigma
from burstsharp.imaging.data_term import DataTerm
from burstsharp.imaging.grid import Grid
from burstsharp.imaging.normal_equations import NormalEquations
from burstsharp.imaging.psf import BlurGeometry, Psf, compute_grid_taps
from burstsharp.imaging.sampling import Prediction
from burstsharp.registration.gauss_newton import CELL_SIZE
from burstsharp.registration.registered_frame import RegisteredFrame

_MIN_OVERLAP_LR = 4  # a frame that overlaps the tile by less than one cell is left out
# The ranges over which each factor of the model fidelity goes from its first to its second value. Tuned.
_FIDELITY_REGISTRATION_SIGMA_LR = (0.012, 0.03)
_FIDELITY_RIGID_FRACTION = (0.6, 0.9)
_FIDELITY_PSF_SIGMA_HR = (0.9, 1.4)


class Tile:
    """The mutable state of the solver on one grid. Methods take the model that applies as an argument.

    Attributes:
        grid: The output pixels, halo included.
        profile: The iteration counts and shortcuts that apply to this tile.
        frame_samples: One entry for each frame that overlaps the grid, the reference first.
        color_matrix: Maps the solved channels (luma and two color differences) to the recorded ones.
        dense_flows: The flows that M3Cam's flow network found, kept until its merge reads them.
    """

    def __init__(
        self,
        model: BurstModel,
        grid: Grid,
        profile: SolverProfile = FULL_PROFILE,
        to_device: ToDevice = np.asarray,
        *,
        includes_flow: bool = True,
    ) -> None:
        """Load the samples that fall on `grid`. Without `includes_flow`, see `extend_for_flow`."""
        self.grid, self.profile, self._to_device = grid, profile, to_device
        self._source_boxes = self._find_source_boxes(model, includes_flow)
        self.frame_samples = self._load_samples(model)
        self.color_matrix = build_color_matrix(model.metadata)
        self.estimate = allocate_zeros(self.reference.values, (model.metadata.channels, *grid.shape))
        self.dense_flows: FloatArray | None = None

    @property
    def estimate(self) -> FloatArray:
        """Normalized intensities in the solved channels, (channels, grid height, grid width).

        Assign it instead of writing to its elements, since its blurred versions are cached.
        """
        return self._estimate

    @estimate.setter
    def estimate(self, estimate: FloatArray) -> None:
        self._estimate, self._blurred_estimates = estimate, dict[tuple[Psf, BlurGeometry], FloatArray]()

    @property
    def reference(self) -> FrameSamples:
        """The reference frame's samples."""
        return self.frame_samples[0]

    @property
    def rigid_fraction(self) -> float:
        """The fraction of the frames that have no displacement field."""
        return float(np.mean([samples.displacement_field is None for samples in self.frame_samples]))

    def set_estimate(self, estimate: FloatArray) -> None:
        """Replace the estimate by one that was computed outside this package, such as a network's."""
        self.estimate = estimate

    def set_dense_flows(self, flows: FloatArray) -> None:
        """Store M3Cam's flows, (frames, 2, height, width), in input pixels."""
        self.dense_flows = flows

    def extend_for_flow(self, model: BurstModel) -> bool:
        """Also load the pixels that optical flow moves onto the tile.

        Returns:
            Whether any source box grew. If so, all samples were reloaded and their state is reset.
        """
        previous_boxes, self._source_boxes = self._source_boxes, self._find_source_boxes(model, True)
        if has_changed := self._source_boxes != previous_boxes:
            self.frame_samples = self._load_samples(model)
        return has_changed

    def transfer(self, to_device: ToDevice) -> None:
        """Move the estimate and the samples to a device."""
        self.estimate = to_device(self.estimate)
        for samples in self.frame_samples:
            samples.transfer(to_device)

    def get_blur(self, model: BurstModel, geometry: BlurGeometry) -> Blur:
        """Return the blur operator on this grid for the model's PSF under `geometry`."""
        metadata = model.metadata
        return _build_blur(
            model.psf, geometry, self.grid.scale, get_chroma_sigma(metadata), metadata.channels
        )

    def get_blurs(self, model: BurstModel) -> dict[BlurGeometry, Blur]:
        """Return one blur operator for each group of frames that share a blur geometry."""
        geometries = [samples.get_frame(model).blur_geometry for samples in self.frame_samples]
        return {geometry: self.get_blur(model, geometry) for geometry in geometries}

    def compute_model_fidelity(self, model: BurstModel) -> float:
        """Compute how fully noise explains the residual on this tile, from 0 to 1.

        It is 0 for compressed frames, and falls to 0 with registration error, with local motion, and with a
        PSF too narrow for bilinear sampling.
        """
        return float(
            np.interp(model.registration_sigma_lr, _FIDELITY_REGISTRATION_SIGMA_LR, (1, 0))
            * np.interp(self.rigid_fraction, _FIDELITY_RIGID_FRACTION, (0, 1))
            * np.interp(model.psf.sigma * self.grid.scale, _FIDELITY_PSF_SIGMA_HR, (0, 1))
            * (not model.metadata.compressed)
        )

    def update_coordinates(self, model: BurstModel) -> None:
        """Recompute every frame's sample coordinates and inside mask for the motion and PSF of `model`."""

        def update_frame(samples: FrameSamples) -> None:
            blur = self.get_blur(model, samples.get_frame(model).blur_geometry)
            samples.update_coordinates(model, int(blur.radii.max()) + 1)

        parallel.map_parallel(update_frame, self.frame_samples)

    def build_data_term(
        self,
        model: BurstModel,
        compute_weight: Callable[[FrameSamples], FloatArray] = FrameSamples.compute_weight,
        subset: Sequence[FrameSamples] | None = None,
    ) -> DataTerm:
        """Accumulate the samples, or those of `subset`, into normal equations for each blur geometry.

        This reads the coordinates as they are, so call `update_coordinates` after the motion or PSF changed.
        """
        blurs = self.get_blurs(model)
        equations = {
            geometry: NormalEquations.allocate(
                len(self.estimate), model.is_mosaic, self.grid.shape, self.estimate
            )
            for geometry in blurs
        }
        subset = self.frame_samples if subset is None else subset
        for samples, weight in zip(subset, parallel.imap_parallel(compute_weight, subset), strict=True):
            frame = samples.get_frame(model)
            equations[frame.blur_geometry].accumulate(
                samples.coordinates, samples.values, weight, frame.gain, frame.offset
            )
        return DataTerm([(equations[geometry], blur) for geometry, blur in blurs.items()], self.color_matrix)

    def blur_estimate(
        self, model: BurstModel, estimate: FloatArray | None = None
    ) -> dict[BlurGeometry, FloatArray]:
        """Blur `estimate` (default: the tile's) for each blur geometry, and convert to recorded channels.

        The caller must not modify the result.
        """
        estimate, cache = (self.estimate, self._blurred_estimates) if estimate is None else (estimate, {})
        blurs = self.get_blurs(model)
        for geometry, blur in blurs.items():
            if (model.psf, geometry) not in cache:
                cache[model.psf, geometry] = apply_color_matrix_in_place(self.color_matrix, blur(estimate))
        return {geometry: cache[model.psf, geometry] for geometry in blurs}

    def predict_samples(self, model: BurstModel) -> list[Prediction]:
        """Predict each entry of `frame_samples` from the estimate, before gain and offset."""
        blurred = self.blur_estimate(model)
        return parallel.map_parallel(
            lambda samples: samples.predict(blurred[samples.get_frame(model).blur_geometry]),
            self.frame_samples,
        )

    def _find_source_boxes(self, model: BurstModel, includes_flow: bool) -> dict[int, Box]:
        """Map the model index of each frame that overlaps the grid to its stored pixels that do."""
        footprint = self.grid.footprint
        # Only motion within the region is followed, so a tile that covers the region needs no flow.
        includes_flow = includes_flow and model.region.intersect(footprint) != model.region
        boxes = (_find_source_box(frame, footprint, includes_flow) for frame in model.frames)
        return {index: box for index, box in enumerate(boxes) if not index or min(box[2:]) >= _MIN_OVERLAP_LR}

    def _load_samples(self, model: BurstModel) -> list[FrameSamples]:
        """Create the samples of each source box, in parallel."""
        return parallel.map_parallel(
            lambda index: FrameSamples(model, index, self.grid, self._source_boxes[index], self._to_device),
            self._source_boxes,
        )


def _find_source_box(registered: RegisteredFrame, footprint: Box, includes_flow: bool) -> Box:
    """Find the stored pixels that the homography, or also the flow, maps into a box of the reference."""
    frame = registered.frame
    points = transform_points(np.linalg.inv(registered.stored_to_reference), footprint.pad(1).corners)
    if includes_flow and (flow := registered.get_flow()) is not None:
        cells = flow.moving_positions
        sources = transform_points(np.linalg.inv(flow.from_frame), cells)
        targets = transform_points(registered.homography, sources) + flow.vectors[cells[:, 1], cells[:, 0]]
        is_inside = ((targets >= footprint.corners[0]) & (targets <= footprint.corners[2])).all(1)
        points = np.vstack([points, transform_points(np.linalg.inv(frame.to_display), sources[is_inside])])
    x, y, width, height = Box.from_points(points)
    # Aligned cells cover the same pixels in every tile, which helps neighboring tiles to agree.
    return Box(x - x % CELL_SIZE, y - y % CELL_SIZE, width + CELL_SIZE, height + CELL_SIZE).intersect(
        frame.box
    )


@lru_cache(64)
def _build_blur(
    psf: Psf, geometry: BlurGeometry, scale: float, chroma_sigma_lr: tuple[float, float], channel_count: int
) -> Blur:
    """Build the blur of the solved channels: the PSF for luma, widened by subsampling for chroma."""
    luma_taps = compute_grid_taps(psf, geometry, scale)
    chroma_taps = (
        compute_grid_taps(psf, geometry, scale, chroma_sigma_lr) if any(chroma_sigma_lr) else luma_taps
    )
    return Blur.from_kernels([luma_taps] + [chroma_taps] * (channel_count - 1))
