"""`mask` with one image for each frame."""

import cv2
import numpy as np
import pytest
import tifffile
from scenes.synthetic import BurstSimulator, compute_psnr

from burstsharp import InputError, Zoom, formats, resolve_clip, super_resolve

FAST_OPTIONS = {"method": "average", "reference": 0}


@pytest.fixture(scope="module")
def occluded_burst():
    """Return frames that each have a white square at another position, their masks, and the clean frames."""
    simulator = BurstSimulator((48, 48), count=5, shake=1)
    clean = np.array(simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True))))
    masks = np.zeros(clean.shape, bool)
    for index, mask in enumerate(masks):
        mask[20:27, 6 + 7 * index : 12 + 7 * index] = True
    return np.where(masks, np.uint8(250), clean), masks, clean


def write_images(directory, images, names):
    directory.mkdir()
    for name, image in zip(names, images, strict=True):
        cv2.imwrite(str(directory / f"{name}.png"), np.uint8(255) * image if image.dtype == bool else image)
    return directory


def read_masks(source, frames):
    burst = formats.open_burst(frames)
    masks = formats.open_masks(source, burst, burst.metadata.size)
    return np.array([masks.read(index) for index in range(len(burst))])


def test_masked_occlusions_are_filled_from_other_frames(occluded_burst):
    frames, masks, clean = occluded_burst
    expected = super_resolve(clean, **FAST_OPTIONS).image
    assert compute_psnr(super_resolve(frames, mask=masks, **FAST_OPTIONS).image, expected) > 38
    assert compute_psnr(Zoom(frames, mask=list(masks), **FAST_OPTIONS)((0, 0, 48, 48)), expected) > 38


def test_masks_are_matched_by_stem_and_otherwise_by_natural_order(occluded_burst, tmp_path):
    frames, masks, _ = occluded_burst
    source = write_images(tmp_path / "frames", frames, "bcdef")
    by_stem = write_images(tmp_path / "by-stem", [~masks[0], *masks], "abcdeF")
    by_order = write_images(tmp_path / "by-order", masks, range(8, 13))
    tifffile.imwrite(tmp_path / "pages.tif", np.uint8(masks), photometric="minisblack")
    for mask in (by_stem, by_order, by_order / "*.png", tmp_path / "pages.tif"):
        assert np.array_equal(read_masks(mask, source), masks)
    assert np.array_equal(read_masks(write_images(tmp_path / "one", masks[:1], "x"), source)[3], masks[0])


def test_unmatched_count_or_size_is_an_input_error(occluded_burst, tmp_path):
    frames, masks, _ = occluded_burst
    source = write_images(tmp_path / "frames", frames, "abcde")
    with pytest.raises(InputError, match=r"4 masks for the 5 frames .* none is named like d\.png"):
        super_resolve(source, mask=write_images(tmp_path / "few", masks[:4], "abce"))
    with pytest.raises(InputError, match=r"e\.png: the mask is 48x40"):
        super_resolve(source, mask=write_images(tmp_path / "size", [*masks[:4], masks[4, :40]], "abcde"))


def test_fully_masked_frame_is_skipped_with_a_warning(occluded_burst):
    frames, masks, _ = occluded_burst
    masks = masks | (np.arange(5) == 2)[:, None, None]
    assert super_resolve(frames, mask=masks, **FAST_OPTIONS).warnings == (
        "frame 2: its mask excludes every pixel",
    )
    with pytest.raises(InputError, match="cannot be the reference"):
        super_resolve(frames, mask=masks, reference=2)


def test_clip_applies_the_masks_and_no_output_replaces_one(occluded_burst, tmp_path):
    frames, masks, _ = occluded_burst
    directory = write_images(tmp_path / "masks", masks, range(5))
    resolve_clip(frames, tmp_path / "%d.png", mask=directory, method="average", scale=1, frames="3:4")
    assert cv2.imread(str(tmp_path / "3.png"), cv2.IMREAD_GRAYSCALE)[masks[3]].max() < 230
    with pytest.raises(InputError, match="input"):
        resolve_clip(frames, directory / "%d.png", mask=directory, method="average", force=True)
    with pytest.raises(InputError, match="input"):
        super_resolve(frames, mask=directory, **FAST_OPTIONS).save(directory / "1.png", force=True)
