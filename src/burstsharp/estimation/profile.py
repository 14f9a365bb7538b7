"""The solver's trade-off between quality and time."""

from dataclasses import dataclass, replace

from burstsharp.optimization.nu_method import DAMPED_STEPS, LONG_STEPS, StepRule


@dataclass(frozen=True)
class SolverProfile:
    """Iteration counts and shortcuts for the work on one tile. All values are tuned."""

    step_rule: StepRule
    """Of all iterations that are counted here."""
    round_iteration_count: int
    """MAP iterations between two updates of the motion or the robust weights."""
    final_iteration_count: int
    """MAP iterations for the estimate that the network reads."""
    settled_step_lr: float
    """Under rigid motion, a smaller step ends the rounds on the local motion early."""
    weight_block_size: int
    """The side, in input pixels, of the blocks on which robust weights are computed: 1 or 2."""
    uses_edge_weights: bool
    defers_local_motion: bool
    """Optical flow and displacement fields are computed only after a cheap test shows a need for them."""
    reuses_initial_estimate: bool
    """The final iterations are skipped on a tile that has neither local motion nor outliers."""
    refines_spectra: bool
    """The spectral network follows the learned prior even if few frames have motion blur."""
    compares_halves: bool
    """Two halves of the burst are solved separately, to remove the detail that they do not share."""
    max_unrestored_area: float
    """Input pixels of scene motion on a tile up to which the reference's own detail is not restored."""
    network_name: str
    """The shipped network of the learned prior."""


FULL_PROFILE = SolverProfile(
    step_rule=DAMPED_STEPS,
    round_iteration_count=8,
    final_iteration_count=18,
    settled_step_lr=0,
    weight_block_size=1,
    uses_edge_weights=True,
    defers_local_motion=False,
    reuses_initial_estimate=False,
    refines_spectra=True,
    compares_halves=True,
    max_unrestored_area=0,
    network_name="learned",
)
LEARNED_PROFILE = replace(
    FULL_PROFILE,
    step_rule=LONG_STEPS,
    round_iteration_count=6,
    final_iteration_count=16,
    settled_step_lr=0.02,
)
"""For an estimate that a network refines, and that therefore need not converge as evenly."""
FAST_PROFILE = replace(
    LEARNED_PROFILE,
    round_iteration_count=7,
    final_iteration_count=9,
    weight_block_size=2,
    uses_edge_weights=False,
    defers_local_motion=True,
    reuses_initial_estimate=True,
    refines_spectra=False,
    compares_halves=False,
    max_unrestored_area=64,
    network_name="quick",
)
"""For large images and for interactive region requests."""
