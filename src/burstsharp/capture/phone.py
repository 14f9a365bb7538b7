"""The public import path of `PhoneShot`, which `burstsharp.mobile.pipeline` implements."""

from burstsharp.mobile.pipeline import PhoneShot

__all__ = ["PhoneShot"]
