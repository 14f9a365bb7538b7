"""The spectral network's examples, and a short run from photographs to an exported model."""

import numpy as np
import pytest
from PIL import Image
from scenes.synthetic import make_dead_leaves

from burstsharp.cli import main
from burstsharp.imaging.inference import OnnxModel, get_shipped_model_path
from burstsharp.training.data_sources import DataSources
from burstsharp.training.spectral.examples import fit_psf_error, generate_example

torch = pytest.importorskip("torch")

from burstsharp.training.runs import load_network  # noqa: E402


def test_psf_error_is_separated_from_lost_detail():
    rng, power = np.random.default_rng(0), np.linspace(0.05, 1, 1000)
    details = rng.normal(size=1000) + 1j * rng.normal(size=1000)
    psf_error, lost_detail = -0.3 * np.log(power) * details, details * (power < 0.2)
    np.testing.assert_allclose(fit_psf_error(psf_error + lost_detail, details, power), psf_error, rtol=0.1)


def test_trained_network_exports_to_matching_onnx_model(tmp_path):
    photo_path = tmp_path / "photos" / "photo.png"
    photo_path.parent.mkdir()
    Image.fromarray(np.rint(255 * make_dead_leaves((300, 280), 5)).astype(np.uint8)).save(photo_path)
    run, model_path = str(tmp_path / "run"), tmp_path / "spectral.onnx"
    options = "--networks spectral --batch 1 --threads 1 --minutes 0.001"
    main(["train", str(photo_path.parent), "-o", run, *options.split()])
    main(["export", run, "-o", str(model_path)])

    features = generate_example(DataSources([photo_path]), 0, 0).fixed_arrays["features"].astype(np.float32)
    with torch.no_grad():
        expected = load_network("spectral", model_path)(torch.from_numpy(features))
    actual = OnnxModel(model_path, "spectral")(features=features.T)[0].T
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert model_path.read_bytes() != get_shipped_model_path("spectral").read_bytes()
