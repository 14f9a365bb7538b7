"""Frame selection with `keep` and `exclude`."""

from dataclasses import replace

import cv2
import numpy as np
from scenes.synthetic import BurstSimulator, compute_psnr

from burstsharp import super_resolve
from burstsharp.methods import fixed_registration


def get_used_indices(result):
    return [report.number for report in result.frames if report.used]


def test_keep_selects_sharp_frames_with_complementary_phases(monkeypatch):
    simulator = BurstSimulator((48, 48), psf=0.3)
    integer_shifts = [[0, 0], [1, 0], [0, -1], [2, 1]]
    half_pixel_shifts = [[0.5, 0], [-1, 0.5], [1.5, -0.5]]
    simulator.shifts = 2 * np.array(integer_shifts + 2 * half_pixel_shifts)
    views = simulator.render_views(simulator.make_scene(grey=True))
    views[4] = cv2.GaussianBlur(views[4], (0, 0), 1.6)
    views[5] = simulator.render_view(simulator.make_scene(9, grey=True), 0, 0)
    frames, options = simulator.render_frames(views), {"method": "map", "reference": 0, "psf": 0.3}
    result = super_resolve(frames, keep=4, **options)
    assert get_used_indices(result) in ([0, 6, 7, 8], [0, 7, 8, 9])
    assert [report.reason for report in result.frames[3:6]] == [
        "not kept: it adds least to the 4 chosen",
        "not kept: it is blurred",
        "not kept: it registers less surely than the others",
    ]
    assert result.frames[4].divergence > result.frames[3].divergence > result.frames[0].divergence == 0

    integer_shift_result = super_resolve(frames, exclude=range(4, 10), **options)
    assert get_used_indices(integer_shift_result) == [0, 1, 2, 3]
    assert (integer_shift_result.verdict, result.verdict) == ("denoised", "detail")
    assert compute_psnr(result.image, views[0]) > compute_psnr(integer_shift_result.image, views[0]) + 1

    # Without `keep`, the method's default applies.
    method = replace(fixed_registration.AVERAGE, default_keep_count=2)
    monkeypatch.setattr(fixed_registration, "AVERAGE", method)
    assert len(get_used_indices(super_resolve(frames, method="average"))) == 2


def test_excluded_file_is_not_the_reference_and_causes_no_warning(tmp_path):
    simulator = BurstSimulator((32, 32), count=4)
    frames = simulator.render_frames(simulator.render_views(simulator.make_scene(grey=True)))
    for index, frame in enumerate(frames):
        cv2.imwrite(tmp_path / f"{index}.png", frame)
    (tmp_path / "4.png").write_bytes(b"bad")
    default_reference = super_resolve(tmp_path, method="average").reference
    result = super_resolve(tmp_path, method="average", exclude=[default_reference, 4])
    assert result.warnings == ()
    assert get_used_indices(result) == sorted({0, 1, 2, 3} - {default_reference})
    report = result.frames[default_reference]
    assert (report.name, report.reason) == (f"{default_reference}.png", "excluded on request")
