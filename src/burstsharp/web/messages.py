"""Errors, advice and notes for the page, which has controls where the command line has flags."""

import logging

from burstsharp import InputError

CONTROL_LABELS = {
    "roi": "Box",
    "rectify": "Rectify",
    "aspect": "Aspect",
    "scale": "Scale",
    "method": "Method",
    "motion": "Motion",
    "merge": "Merge",
    "sharpness": "Sharpness",
    "denoise": "Denoise",
    "frames": "Frames",
    "reference": "Reference",
    "exclude": "Frames left out",
    "keep": "Frames to keep",
    "psf": "PSF",
    "mask": "Mask",
    "dark": "Dark frame",
    "flat": "Flat field",
    "gyro": "Gyroscope log",
    "frame_times": "Frame times",
}
"""The page's label for each value of `InputError.option` that one of its controls sets."""

PAGE_PHRASES = {
    "; choose other --frames": "",
    "; --frames chooses others": "",
    "--exclude leaves out": "you left out",
    "choose another --reference, or leave it out": "make another frame the reference",
    "choose another --reference": "make another frame the reference",
    "choose another, or leave --reference out": "make another frame the reference",
    "lower --scale or select a region with --roi": "choose a lower scale, or draw a box",
    "lower --scale or write a .tif": "choose a lower scale, or export a TIFF",
    "than any result below --scale": "than any result below a scale of",
    "mark the subject with --roi": "draw a box around the subject",
    "mark one rigid subject with --roi": "draw a box around one rigid subject",
    "which --gyro needs; add --frame-times": "which a gyroscope log needs; add frame times under More",
    "check the corners and --aspect": "check the corners and the aspect ratio",
    "--aspect gives the true one": "enter the true one as Aspect",
    "list the corners in order around it": "drag each corner to a corner of the subject",
    "--method drizzle; omit one of the two": "the drizzle method; change one of the two",
    "write a .tif for --bit-depth": "export a TIFF for a bit depth of",
    "omit it, or write a .tif": "choose another bit depth, or export a TIFF",
    "--bit-depth": "a bit depth of",
}
"""A translation catalog: the page's text for each of the library's phrases that is about the command line.

Entries apply in order, so a phrase comes before any that it contains. Text without an entry is unchanged.
"""


def translate_message(message: str) -> str:
    """Replace each phrase of `message` that is in `PAGE_PHRASES`."""
    for phrase, translation in PAGE_PHRASES.items():
        message = message.replace(phrase, translation)
    return message


def describe_error(error: Exception) -> str:
    """Return the user-facing message for `error`, and log its traceback if it is an internal error.

    An `InputError` about an option that the page has a control for becomes `Control label: detail`.
    """
    if isinstance(error, InputError):
        label = CONTROL_LABELS.get(error.option or "")
        return f"{label}: {error.detail}" if label else str(error)
    if isinstance(error, MemoryError):
        return "Out of memory; choose a smaller box, fewer frames or a lower scale"
    logging.getLogger("burstsharp").error("internal error", exc_info=error)
    return f"burstsharp had an internal error ({type(error).__name__}); the terminal has the details"
