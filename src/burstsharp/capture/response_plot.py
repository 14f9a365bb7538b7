"""SVG plot of a gyroscope's frequency response."""

import numpy as np

from burstsharp.arrays import Array
from burstsharp.capture.resonance import DAY_PERIOD_SECONDS, FrequencyResponse

_LEFT, _RIGHT, _TOP, _BOTTOM = 80, 770, 50, 340  # Edges of the plot area in the 800x400 view box. Chosen.


def render_response_svg(response: FrequencyResponse) -> str:
    """Return an SVG plot of amplitude against frequency, with the fitted peak and day tone if any."""
    sweep, peak = response.sweep, response.peak
    max_amplitude = 1.05 * max(response.amplitudes.max(initial=1e-6), peak.amplitude if peak else 0)

    def map_to_x(frequency_hz: Array | float) -> Array:
        return np.asarray(np.interp(frequency_hz, (sweep.start_hz, sweep.end_hz), (_LEFT, _RIGHT)))

    def map_to_y(amplitude: Array | float) -> Array:
        return np.asarray(np.interp(amplitude, (0, max_amplitude), (_BOTTOM, _TOP)))

    def render_curve(frequencies_hz: Array, amplitudes: Array, attributes: str) -> str:
        vertices = zip(map_to_x(frequencies_hz), map_to_y(amplitudes), strict=True)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in vertices)
        return f'<polyline points="{points}" fill="none" {attributes}/>'

    title = f"Resonance at {peak.frequency_hz:.0f} Hz" if peak else "No resonance found"
    elements = [f"<title>{title}</title>", '<rect width="800" height="400" fill="white"/>']
    for tick_hz in np.linspace(sweep.start_hz, sweep.end_hz, 9).tolist():
        x = float(map_to_x(tick_hz))
        elements.append(f'<path d="M{x:.1f} {_TOP}V{_BOTTOM}" stroke="#ddd"/>')
        elements.append(_render_text(f"{tick_hz / 1000:g}", x, _BOTTOM + 20))
    for tick_amplitude in np.linspace(0, max_amplitude, 5).tolist():
        y = float(map_to_y(tick_amplitude))
        elements.append(f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#ddd"/>')
        elements.append(_render_text(f"{tick_amplitude:.2g}", _LEFT - 8, y + 4, "end"))
    elements.append(render_curve(response.frequencies_hz, response.amplitudes, 'stroke="#1e5aa8"'))
    if peak:
        fit_hz = peak.frequency_hz + peak.half_width_hz * np.linspace(-8, 8, 161)
        fit_attributes = 'stroke="#c43a30" stroke-dasharray="4 3"'
        elements.append(render_curve(fit_hz, peak.compute_amplitude(fit_hz), fit_attributes))
        tone_hz = response.compute_tone_frequency(DAY_PERIOD_SECONDS)
        tone_x, tone_y = map_to_x(tone_hz), map_to_y(peak.compute_amplitude(tone_hz))
        elements.append(f'<circle cx="{tone_x:.1f}" cy="{tone_y:.1f}" r="4" fill="#c43a30"/>')
        title += " (dashed: the fit; dot: the day tone)"
    center_x = (_LEFT + _RIGHT) / 2
    elements += [
        _render_text(title, center_x, 24),
        _render_text("Frequency, kHz", center_x, 384),
        _render_text("rad/s", _LEFT - 8, 32, "end"),
    ]
    start_tag = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 400" font-family="sans-serif">'
    return "\n".join([start_tag, *elements, "</svg>\n"])


def _render_text(text: str, x: float, y: float, anchor: str = "middle") -> str:
    """Return an SVG <text> element anchored at (x, y). `text` is not escaped."""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" font-size="14">{text}</text>'
