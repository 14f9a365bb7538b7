"""RAW containers: interleaving, opcodes, several exposures in one file, and proprietary metadata."""

import struct
import time

import numpy as np
import pytest
import rawpy
import tifffile
from formats.files import (
    RGGB,
    SAMPLE_DIRECTORY,
    make_random_array,
    needs_samples,
    read_all_frames,
    read_single_frame,
    tile_cfa_pattern,
    write_dng,
)
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from burstsharp.errors import InputError
from burstsharp.formats import open_burst, render_for_display

# Taller than one strip of the opcode loop, and odd so that interleaved fields differ in size.
HEIGHT, WIDTH = SHAPE = 147, 62
BLACK, WHITE = 64, 1023
OPCODE_LIST_TAGS = {1: 51008, 2: 51009, 3: 51022}
MAP_TABLE, MAP_POLYNOMIAL, GAIN_MAP = 7, 8, 9
CODECS = {
    "uncompressed": {},
    "jpeg-xl": {"compression": 52546, "compressionargs": {"lossless": True}, "tile": (32, 32)},
    "lossless-jpeg": {
        "compression": "jpeg",
        "compressionargs": {"lossless": True, "bitspersample": 16},
        "bitspersample": 16,
        "tile": (32, 32),
    },
}


def make_counts(shape=SHAPE, seed=0):
    return make_random_array(shape, np.uint16, seed) % (WHITE - BLACK) + BLACK


def normalize(counts):
    return (counts.astype(float) - BLACK) / (WHITE - BLACK)


def make_opcode_tag(list_number, *opcodes, flags=0):
    entries = [struct.pack(">4I", code, 0x01030000, flags, len(body)) + body for code, body in opcodes]
    data = struct.pack(">I", len(entries)) + b"".join(entries)
    return OPCODE_LIST_TAGS[list_number], 7, len(data), data


def pack_area(bounds=(0, 0, HEIGHT, WIDTH), planes=(0, 3), pitch=(1, 1)):
    return struct.pack(">8I", *bounds, *planes, *pitch)


def make_polynomial(coefficients, **area):
    degree = len(coefficients) - 1
    return MAP_POLYNOMIAL, pack_area(**area) + struct.pack(f">I{degree + 1}d", degree, *coefficients)


def make_table(table, **area):
    return MAP_TABLE, pack_area(**area) + struct.pack(">I", len(table)) + np.array(table, ">u2").tobytes()


def read_values(path):
    return read_single_frame(path)[1].get_values().squeeze()


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(("row_factor", "column_factor"), [(2, 2), (2, 1), (3, 4)])
def test_interleaved_fields_are_restored(tmp_path, codec, row_factor, column_factor):
    counts = make_counts()
    stored = np.vstack([counts[field::row_factor] for field in range(row_factor)])
    stored = np.hstack([stored[:, field::column_factor] for field in range(column_factor)])
    tags = [(50975, "H", 1, row_factor), (52547, "H", 1, column_factor)]
    path = write_dng(tmp_path / "a.dng", stored, tags=tags, **CODECS[codec])
    assert np.array_equal(read_single_frame(path)[1].pixels[..., 0], counts)


@pytest.mark.parametrize("list_number", [2, 3])
@pytest.mark.parametrize("is_mosaic", [True, False])
@pytest.mark.parametrize(
    "opcode",
    [make_polynomial([0, 0, 1]), make_table(np.rint(np.arange(65536.0) ** 2 / 65535))],
    ids=["polynomial", "table"],
)
def test_later_opcode_lists_map_normalized_values(tmp_path, list_number, is_mosaic, opcode):
    counts = make_counts(SHAPE if is_mosaic else (*SHAPE, 3))
    tags = [make_opcode_tag(list_number, opcode)]
    path = write_dng(tmp_path / "a.dng", counts, RGGB if is_mosaic else None, tags=tags)
    assert np.allclose(read_values(path), normalize(counts) ** 2, atol=4e-5)


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(
    "opcode", [make_polynomial([10, 2]), make_table(10 + 2 * np.arange(100))], ids=["polynomial", "table"]
)
def test_first_opcode_list_maps_stored_values_before_linearization(tmp_path, codec, opcode):
    stored, linearization = make_counts() % 100, np.arange(256) ** 2
    tags = [make_opcode_tag(1, opcode), (50712, "H", 256, linearization.tolist())]
    path = write_dng(tmp_path / "a.dng", stored, white=65025, tags=tags, **CODECS[codec])
    assert np.array_equal(read_single_frame(path)[1].pixels[..., 0], (10 + 2 * stored) ** 2)


def test_opcode_changes_only_its_area_planes_and_pitch(tmp_path):
    """The area is relative to the active area, which starts at row 3 and column 5."""
    counts = make_counts((*SHAPE, 3))
    opcode = make_polynomial([0.1, 0.5], bounds=(7, 2, 140, 50), planes=(1, 1), pitch=(3, 2))
    tags = [make_opcode_tag(2, opcode), (50829, "I", 4, (3, 5, HEIGHT + 3, WIDTH + 5))]
    path = write_dng(tmp_path / "a.dng", np.pad(counts, ((3, 0), (5, 0), (0, 0))), None, tags=tags)
    expected = normalize(counts)
    expected[7:140:3, 2:50:2, 1] = 0.1 + 0.5 * expected[7:140:3, 2:50:2, 1]
    assert np.allclose(read_values(path), expected, atol=2e-5)


def test_third_opcode_list_selects_mosaic_samples_by_color(tmp_path):
    counts = make_counts()
    tags = [make_opcode_tag(3, make_polynomial([0, 0.5], planes=(2, 1)))]
    expected = normalize(counts) * np.where(tile_cfa_pattern(RGGB, SHAPE) == 2, 0.5, 1)
    assert np.allclose(read_values(write_dng(tmp_path / "a.dng", counts, tags=tags)), expected, atol=2e-5)


@pytest.mark.parametrize(
    ("code", "axis", "operation"),
    [(10, 0, np.add), (11, 1, np.add), (12, 0, np.multiply), (13, 1, np.multiply)],
)
def test_per_row_and_per_column_opcodes(tmp_path, code, axis, operation):
    counts = make_counts() // 2 + BLACK
    expected = normalize(counts)
    window = expected[1::2, 1::2]
    table = np.linspace(0.1, 0.3, window.shape[axis])
    window[:] = operation(window, np.expand_dims(table, 1 - axis))
    body = pack_area((1, 1, *SHAPE), pitch=(2, 2)) + struct.pack(f">I{len(table)}f", len(table), *table)
    path = write_dng(tmp_path / "a.dng", counts, tags=[make_opcode_tag(2, (code, body))])
    assert np.allclose(read_values(path), expected, atol=2e-5)


def test_mandatory_lens_warp_is_named_in_a_note(tmp_path):
    warp = 1, struct.pack(">I8d", 1, 1, 0.1, 0, 0, 0, 0, 0.5, 0.5)
    metadata, frame = read_single_frame(
        write_dng(tmp_path / "a.dng", make_counts(), tags=[make_opcode_tag(3, warp)])
    )
    assert "WarpRectilinear" in metadata.tags["notes"][0]
    assert np.array_equal(frame.pixels[..., 0], make_counts())


def test_unknown_opcode_is_rejected_only_if_mandatory(tmp_path):
    path = write_dng(tmp_path / "a.dng", make_counts(), tags=[make_opcode_tag(2, (99, b""), flags=1)])
    assert "notes" not in open_burst(path).metadata.tags
    write_dng(path, make_counts(), tags=[make_opcode_tag(2, (99, b""))])
    with pytest.raises(InputError, match="opcode number 99 in OpcodeList2"):
        open_burst(path)


def test_gain_map_before_a_nonlinear_opcode_is_rejected(tmp_path):
    gain_map = GAIN_MAP, pack_area() + struct.pack(">2I4dIf", 1, 1, 1, 1, 0, 0, 1, 1.5)
    tags = [make_opcode_tag(2, gain_map, make_polynomial([0, 0, 1]))]
    with pytest.raises(InputError, match=r"GainMap .* before MapPolynomial"):
        open_burst(write_dng(tmp_path / "a.dng", make_counts(), tags=tags))


@needs_samples
def test_lossy_dng_polynomials_match_libraw():
    path = SAMPLE_DIRECTORY / "raw" / "sample_1mp.dng"
    with rawpy.imread(str(path)) as raw:
        expected = raw.raw_image_visible[..., :3] / raw.white_level
    assert np.allclose(read_values(path), expected, atol=1e-4)


def write_exposures(path, exposures, make, extra_tags=(), **options):
    """Write each mosaic as a top-level IFD of one TIFF."""
    tags = [(271, "s", 0, make), (272, "s", 0, "Model"), *extra_tags]
    tags += [(33421, "H", 2, (2, 2)), (33422, "B", 4, RGGB.ravel().tolist())]
    with tifffile.TiffWriter(path) as tiff:
        for mosaic in exposures:
            tiff.write(mosaic, photometric="cfa", subfiletype=0, metadata=None, extratags=tags, **options)
    return path


@pytest.mark.parametrize("codec", CODECS)
def test_every_exposure_of_a_dng_is_a_frame(tmp_path, codec):
    exposures = [make_counts(seed=seed) for seed in range(4)]
    dng_version = 50706, "B", 4, (1, 4, 0, 0)
    path = write_exposures(tmp_path / "a.dng", exposures, "PENTAX", [dng_version], **CODECS[codec])
    assert np.array_equal([frame.pixels[..., 0] for frame in read_all_frames(path)[1]], exposures)


@pytest.mark.parametrize(
    ("name", "make", "image_count", "expected_indices"),
    [
        ("pixel_shift.pef", "PENTAX", 4, [0, 1, 2, 3]),
        ("dual_pixel.cr2", "Canon", 2, [0]),
        ("composite_first.sti", "Sinar", 4, [1, 2, 3]),
    ],
)
def test_every_exposure_of_a_proprietary_file_is_a_frame(tmp_path, name, make, image_count, expected_indices):
    images = np.array([make_counts((146, 62), seed) for seed in range(image_count)])
    frames = read_all_frames(write_exposures(tmp_path / name, images, make))[1]
    assert np.array_equal([frame.pixels[..., 0] for frame in frames], images[expected_indices])


def test_arq_is_split_into_four_shifted_mosaics(tmp_path):
    scene = make_counts((64, 96, 3))
    tags = [(271, "s", 0, "SONY"), (272, "s", 0, "Model")]
    path = tmp_path / "a.arq"
    # Sony stores red, green, green and blue.
    stored = np.ascontiguousarray(scene[..., [0, 1, 1, 2]])
    tifffile.imwrite(path, stored, photometric="minisblack", planarconfig="contig", extratags=tags)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["PhotometricInterpretation"].overwrite(34892)
    metadata, frames = read_all_frames(path)
    assert metadata.channels == 3
    width = metadata.size[0]  # LibRaw removes a margin on the right.
    colors = tile_cfa_pattern(RGGB, scene.shape)[..., None]
    for frame, shift in zip(frames, [(0, 0), (0, 1), (1, 1), (1, 0)], strict=True):
        expected = np.take_along_axis(np.roll(scene, shift, (0, 1)), colors, 2)[:, :width]
        assert np.array_equal(frame.cfa_pattern, RGGB)
        assert frame.valid.sum() == (64 - shift[0]) * (width - shift[1])
        assert np.array_equal(frame.pixels[frame.valid], expected[frame.valid])


@needs_samples
def test_x3f_has_libraws_white_balance():
    path = SAMPLE_DIRECTORY / "raw" / "RAW_SIGMA_SD9_SRGB.X3F"
    with rawpy.imread(str(path)) as raw:
        expected = raw.postprocess(use_camera_wb=True).mean((0, 1))
    metadata, frame = read_single_frame(path)
    assert render_for_display(frame.get_values(), metadata).mean((0, 1)) == pytest.approx(expected, abs=3)


@pytest.fixture(params=["UTC0", "JST-9"])
def time_zone(request):
    if not hasattr(time, "tzset"):
        pytest.skip("the time zone cannot be changed on this system")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


@needs_samples
@pytest.mark.usefixtures("time_zone")
@pytest.mark.parametrize(
    ("name", "expected"),
    [("canon_10d.crw", "2003:07:14 13:46:16"), ("RAW_SIGMA_SD9_SRGB.X3F", "2003:04:12 12:40:05")],
)
def test_files_without_exif_have_the_cameras_date(name, expected):
    assert (
        open_burst(SAMPLE_DIRECTORY / "raw" / name).metadata.tags["exif"]["photo"][Base.DateTimeOriginal]
        == expected
    )


def make_box(box_type, payload):
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def encode_ifd(tags):
    exif = Image.Exif()
    exif.update(tags)
    return exif.tobytes().removeprefix(b"Exif\0\0")


def test_cr3_tags_are_read_from_their_boxes_at_any_offset(tmp_path):
    from burstsharp.formats.readers.raw_exif import read_raw_exif

    main = {Base.Make: "Canon", Base.Artist: "Zo\xc3\xab".encode("latin-1")}
    photo = {Base.SubsecTimeOriginal: "25", Base.ExposureTime: 0.125, Base.ISOSpeedRatings: 400}
    canon_uuid = bytes.fromhex("85c0b687820f11e08111f4ce462b6a48")
    boxes = make_box(b"CMT1", encode_ifd(main)) + make_box(b"CMT2", encode_ifd(photo))
    path = tmp_path / "a.cr3"
    path.write_bytes(
        make_box(b"ftyp", b"crx \0\0\0\1crx isom")
        + make_box(b"free", bytes(100_000))
        + make_box(b"moov", make_box(b"uuid", canon_uuid + boxes))
    )
    exif = read_raw_exif(path)
    assert exif["main"] == {Base.Make: "Canon", Base.Artist: "Zo\xc3\xab"}
    assert exif["photo"] == photo


@pytest.mark.parametrize("signature", [b"II*\0", b"IIRO"], ids=["tiff", "orf"])
def test_tiff_based_raw_tags_match_pillows(tmp_path, signature):
    from burstsharp.formats.readers.raw_exif import read_raw_exif

    gps = {GPS.GPSVersionID: b"\2\3\0\0", GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48.0, 8.0, 30.5)}
    photo = {Base.DateTimeOriginal: "2020:01:02 03:04:05", Base.ExposureBiasValue: -0.5}
    exif = Image.Exif()
    exif.endian = "<"
    exif.update({Base.Make: "OLYMPUS", IFD.Exif: photo, IFD.GPSInfo: gps})
    path = tmp_path / "a.orf"
    path.write_bytes(signature + exif.tobytes().removeprefix(b"Exif\0\0")[4:])
    assert read_raw_exif(path) == {"main": {Base.Make: "OLYMPUS"}, "photo": photo, "gps": gps}
