"""Acoustic excitation of a phone's optical image stabilizer: tones and resonance search (M3Cam, 3.2)."""
