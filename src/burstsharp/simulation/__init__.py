"""Simulation of bursts with known ground truth.

The forward model shares no code with the solver's, so an error cannot cancel between the two.
"""

from burstsharp.simulation.camera import SimulatedBurst, simulate_burst
from burstsharp.simulation.chart import draw_chart
from burstsharp.simulation.ois import OisBurst, simulate_ois_burst
from burstsharp.simulation.stabilizer import NIGHT, Phone

__all__ = [
    "NIGHT",
    "OisBurst",
    "Phone",
    "SimulatedBurst",
    "draw_chart",
    "simulate_burst",
    "simulate_ois_burst",
]
