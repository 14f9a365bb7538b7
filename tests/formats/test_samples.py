"""Real files from cameras and other programs, checked against their documented properties."""

import numpy as np
import pytest
import rawpy
from formats.files import SAMPLE_DIRECTORY, needs_samples, read_all_frames, read_single_frame

from burstsharp.formats import open_burst, read_gyro_log, render_for_display
from burstsharp.frames import Frame

pytestmark = needs_samples


@pytest.mark.parametrize(
    ("name", "frame_count", "size", "channel_count"),
    [
        ("jpeg/Landscape_7.jpg", 1, (600, 450), 3),
        ("jpeg/frozenpond.mpo", 1, (640, 480), 3),
        ("jpeg/paris_exif_xmp_gainmap_littleendian.jpg", 1, (403, 302), 3),
        ("png/basn4a16.png", 1, (32, 32), 1),
        ("heic-avif-webp/arrow.heic", 1, (3024, 4032), 3),
        ("heic-avif-webp/zPug_3.heic", 1, (64, 64), 1),
        ("heic-avif-webp/sample_MP.heic", 37, (34, 60), 3),
        ("heic-avif-webp/rot1mir0.avif", 1, (640, 427), 3),
        ("heic-avif-webp/star.avifs", 5, (159, 159), 3),
        ("raw/colorchart.dng", 1, (1734, 1156), 3),
        ("raw/RAW_KODAK_DC50.KDC", 1, (768, 512), 3),
        ("video/dvd_interlaced_bff.ts", 15, (853, 480), 3),
        ("video/dvd_telecined_soft.ts", 12, (853, 480), 3),
        ("video/dvd_4x3_interlaced_tff.m2v", 18, (640, 480), 3),
        ("video/sony_a7m3_interlaced.mts", 13, (1920, 1080), 3),
        ("video/iphone14_dolbyvision_rotated.mov", 4, (720, 1280), 3),
        ("video/sample_sef_slow_motion.mp4", 63, (320, 240), 3),
        ("video/dispose_bgnd.gif", 5, (100, 100), 3),
        ("astro/o4sp040b0_raw.fits", 2, (62, 44), 1),
    ],
)
def test_frame_count_size_and_channel_count(name, frame_count, size, channel_count):
    burst = open_burst(SAMPLE_DIRECTORY / name)
    assert (len(burst), burst.metadata.size, burst.metadata.channels) == (frame_count, size, channel_count)
    assert all(isinstance(frame, Frame) for frame in burst.read([frame_count - 1]))


@pytest.mark.parametrize(
    "names",
    [
        ("png/basi2c16.png", "png/basn2c16.png"),
        ("tiff/16bit.cropped.tif", "tiff/16bit.MM.cropped.tif"),
        ("tiff/tiff_16bit_RGB.tiff", "tiff/tiff_strip_planar_16bit_RGB.tiff"),
        ("astro/m13.fits", "astro/m13_rice.fits"),
    ],
)
def test_two_encodings_of_one_image_decode_equally(names):
    first, second = read_all_frames([SAMPLE_DIRECTORY / name for name in names])[1]
    assert np.array_equal(first.pixels, second.pixels)


def test_a_lossy_linear_dng_develops_as_in_libraw():
    metadata, frame = read_single_frame(SAMPLE_DIRECTORY / "raw/sample_1mp.dng")
    with rawpy.imread(str(SAMPLE_DIRECTORY / "raw/sample_1mp.dng")) as raw:
        expected = raw.postprocess(use_camera_wb=True)
    assert np.abs(render_for_display(frame.get_values(), metadata) - expected.astype(int)).mean() < 3


@pytest.mark.parametrize(
    ("name", "rate_hz", "first_x"),
    [
        ("android_xyz_ns.csv", 500, -0.89827615),
        ("phyphox_comma.csv", 100, -0.03274238),
        ("phyphox_tab.csv", 100, -0.00809396),
        ("phyphox_ios_semicolon.csv", 100.8, -0.02871691),
        ("sensor_logger.csv", 100.2, 0.20193428),
    ],
)
def test_gyroscope_log_sample_rate_and_first_reading(name, rate_hz, first_x):
    log = read_gyro_log(SAMPLE_DIRECTORY / "gyro" / name)
    assert 1 / np.median(np.diff(log.times)) == pytest.approx(rate_hz, rel=0.01)
    assert log.rates[0, 0] == pytest.approx(first_x)
