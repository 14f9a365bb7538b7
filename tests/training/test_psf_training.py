"""The PSF network's examples and pooling, and a short run from photographs to an exported model."""

import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import make_dead_leaves

from burstsharp.cli import main
from burstsharp.estimation.psf_estimation import pool_estimates
from burstsharp.imaging.inference import OnnxModel, get_shipped_model_path
from burstsharp.training.data_sources import DataSources
from burstsharp.training.psf.examples import generate_example
from burstsharp.training.resampling import build_resampling_psfs

torch = pytest.importorskip("torch")

from burstsharp.training.runs import load_network  # noqa: E402


@pytest.fixture(scope="module")
def photo_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("photos") / "photo.png"
    Image.fromarray(np.rint(255 * make_dead_leaves((300, 280), 5)).astype(np.uint8)).save(path)
    return path


def get_network_inputs(example):
    planes = example.fixed_arrays["planes"].transpose(2, 0, 1).astype(np.float32)
    return {"planes": planes[None], "settings": example.fixed_arrays["settings"][None]}


def test_shipped_network_predicts_planted_sigmas(photo_path):
    model = OnnxModel(get_shipped_model_path("psf"), "psf")
    examples = [generate_example(DataSources([photo_path]), 99, index) for index in range(16)]
    expected = np.log([example.ragged_arrays["psf"][0, 0] for example in examples])
    actual = np.array([model(**get_network_inputs(example))[0][0, 0] for example in examples])
    assert np.abs(actual - expected).mean() < 0.6 * np.abs(expected - np.median(expected)).mean()


def test_sharpest_confident_window_decides_the_pooled_sigma():
    soft_windows = [np.log([0.6, 1, 0.15])] * 8
    assert np.exp(pool_estimates(np.array(soft_windows))[0]) == pytest.approx(0.6)
    assert np.exp(pool_estimates(np.array([*soft_windows, np.log([0.35, 1, 0.15])]))[0]) < 0.4


def test_resampling_psf_matches_pillow_downscaling():
    impulse = np.zeros((1, 64), np.float32)
    impulse[0, 30] = 1
    expected = np.asarray(Image.fromarray(impulse).resize((16, 1), Image.Resampling.BICUBIC))[0]
    offsets_lr = np.arange(16) - (30.5 / 4 - 0.5)
    actual = build_resampling_psfs("catmull-rom")[0].evaluate(offsets_lr, np.zeros(1))[0]
    np.testing.assert_allclose(actual / 4, expected, atol=0.003)


def test_trained_network_exports_to_matching_onnx_model(photo_path, tmp_path):
    run, model_path = str(tmp_path / "run"), tmp_path / "psf.onnx"
    options = "--networks psf --batch 2 --threads 1 --minutes 0.001"
    main(["train", str(photo_path.parent), "-o", run, *options.split()])
    main(["export", run, "-o", str(model_path)])
    inputs = get_network_inputs(generate_example(DataSources([photo_path]), 0, 0))
    with torch.no_grad():
        expected = load_network("psf", model_path)(*map(torch.from_numpy, inputs.values()))
    np.testing.assert_allclose(OnnxModel(model_path, "psf")(**inputs)[0], expected, atol=1e-4)
