"""The baseline for speed: an ECC homography at quarter size, a Lanczos warp to twice the size, and the mean.

python benchmarks/speed/opencv_recipe.py DIRECTORY OUT.jpg
"""

import sys
from pathlib import Path

import cv2
import numpy as np

REGISTRATION_SCALE, OUTPUT_SCALE = 0.25, 2
ECC_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6


def build_scaled_to_frame(scale: float) -> np.ndarray:
    """Build the 3x3 map from the pixels of a frame that is resized by `scale` to the frame's own."""
    return np.array([[1, 0, (1 - scale) / 2], [0, 1, (1 - scale) / 2], [0, 0, scale]]) / scale


def merge_frames(input_directory: str, output_path: str) -> None:
    """Align the directory's JPEG files to the first, and write their upsampled mean."""
    paths, reference = sorted(Path(input_directory).glob("*.jpg")), None
    small_to_frame, output_to_frame = map(build_scaled_to_frame, (REGISTRATION_SCALE, OUTPUT_SCALE))
    for path in paths:
        frame, warp = cv2.imread(str(path)), np.eye(3, dtype=np.float32)
        gray = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        small = cv2.resize(gray, None, None, REGISTRATION_SCALE, REGISTRATION_SCALE, cv2.INTER_AREA)
        if reference is None:
            height, width = gray.shape
            reference, total = small, np.zeros((OUTPUT_SCALE * height, OUTPUT_SCALE * width, 3), np.float32)
        else:
            _, warp = cv2.findTransformECC(reference, small, warp, cv2.MOTION_HOMOGRAPHY, ECC_CRITERIA)
        homography = small_to_frame @ warp @ np.linalg.inv(small_to_frame) @ output_to_frame
        flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
        cv2.accumulate(
            cv2.warpPerspective(frame, homography, total.shape[1::-1], None, flags, cv2.BORDER_REPLICATE),
            total,
        )
    cv2.imwrite(output_path, cv2.convertScaleAbs(total, alpha=1 / len(paths)))


if __name__ == "__main__":
    merge_frames(*sys.argv[1:])
