"""A Motion or Live Photo's still as one of the frames."""

import cv2
import numpy as np
import pytest
from formats.files import write_video
from PIL import Image
from scenes.synthetic import compute_psnr, compute_psnr_gain, make_dead_leaves

from burstsharp import InputError, OpenedBurst, pack, super_resolve
from burstsharp.formats import open_burst
from burstsharp.formats.motion_photo import extract_embedded_video
from burstsharp.simulation.motion_photo import record_motion_photo

STILL_INDEX = 6


@pytest.fixture(scope="module")
def photo(tmp_path_factory):
    """Return the path and the truth of a 128x96 still with a 56x42 video."""
    path = tmp_path_factory.mktemp("photo") / "a.MP.jpg"
    return path, record_motion_photo(make_dead_leaves((256, 192)), path, frame_count=STILL_INDEX)


def test_still_is_the_last_frame_and_the_default_reference(photo):
    path, truth = photo
    result = super_resolve(path)
    assert (result.reference, len(result.frames), result.image.shape) == (STILL_INDEX, 7, (192, 256, 3))
    assert all(frame.used for frame in result.frames)
    # Frame 0 of the video shows the middle 112x84 pixels of the still.
    np.testing.assert_allclose(result.frames[0].homography @ [27.5, 20.5, 1], [63.5, 47.5, 1], atol=0.3)
    assert result.frames[0].homography[0, 0] == pytest.approx(2, rel=0.02)
    still_alone = super_resolve(path, frames=f"{STILL_INDEX}:")
    assert compute_psnr_gain(result, truth.still) > 0.5
    assert compute_psnr(result.image, truth.still) > compute_psnr(still_alone.image, truth.still) - 0.2


def test_still_sharpens_a_video_reference_in_its_geometry_and_colors(photo):
    path, truth = photo
    result = super_resolve(path, reference=0)
    video_alone = super_resolve(path, reference=0, exclude=[STILL_INDEX])
    expected = cv2.resize(truth.video, (112, 84), interpolation=cv2.INTER_AREA)
    assert result.frames[STILL_INDEX].homography[0, 0] == pytest.approx(0.5, rel=0.02)
    assert compute_psnr(result.image, expected) > compute_psnr(video_alone.image, expected) + 1


@pytest.mark.parametrize("reference", [None, 2])
def test_settings_repeat_a_run_on_a_region_of_a_live_photo(photo, reference, tmp_path):
    (tmp_path / "IMG_1.MOV").write_bytes(extract_embedded_video(photo[0]))
    Image.open(photo[0]).save(tmp_path / "IMG_1.JPG", quality=95)
    result = OpenedBurst(tmp_path).resolve(reference=reference, roi=(12, 6, 36, 30), method="average")
    assert result.reference == (STILL_INDEX if reference is None else reference)
    assert result.frames[STILL_INDEX].used and result.frames[0].used
    np.testing.assert_array_equal(super_resolve(tmp_path, **result.settings).image, result.image)


def test_settings_repeat_a_run_on_a_region_that_omitted_the_still(photo):
    result = OpenedBurst(photo[0], includes_still=False).resolve(roi=(12, 6, 36, 30), method="average")
    np.testing.assert_array_equal(super_resolve(photo[0], **result.settings).image, result.image)


def test_mask_has_the_size_of_the_reference_and_covers_the_video_too(photo):
    mask = np.zeros((96, 128), bool)
    mask[30:66, 40:88] = True
    coverage = super_resolve(photo[0], mask=mask, method="average").coverage
    assert coverage[42:54, 52:76].max() < 0.1 < coverage[12:24, 52:76].min()


def test_frames_without_the_still_and_packs_use_the_video_alone(photo, tmp_path):
    assert super_resolve(photo[0], frames="0:4", method="average").before.shape == (42, 56, 3)
    pack(photo[0], tmp_path / "a.burst")
    assert open_burst(tmp_path / "a.burst").metadata.size == (56, 42)


def test_drizzle_uses_the_video_alone(photo):
    result = OpenedBurst(photo[0]).resolve(method="drizzle")
    assert (result.before.shape, len(result.frames)) == ((42, 56, 3), STILL_INDEX)
    assert "not its 128x96 still" in result.notes[0]


def test_unrelated_video_leaves_the_still_alone(tmp_path):
    still, other = (
        np.rint(255 * make_dead_leaves(size, seed)).astype(np.uint8)
        for seed, size in enumerate([(128, 96), (64, 48)])
    )
    Image.fromarray(still).save(tmp_path / "IMG_1.JPG")
    write_video(tmp_path / "IMG_1.mov", [other] * 3)
    result = super_resolve(tmp_path, method="average")
    assert [frame.number for frame in result.frames if frame.used] == [3]
    assert "no selected frame of its 64x48 video matches" in result.notes[0]
    with pytest.raises(InputError, match="name a video frame"):
        super_resolve(tmp_path, native_scale=2)
