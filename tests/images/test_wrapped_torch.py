"""What torch exports, wrapped, gives torch's posteriors."""

import numpy as np
import pytest
from PIL import Image

import distclass

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("kind", ["pictures", "table", "one logit"])
def test_an_exported_module(kind, dynamo, tmp_path):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    nn, width, how = torch.nn, 1 if kind == "one logit" else 3, {}
    head = [nn.Linear(8, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, width)]
    if kind == "pictures":
        pixels = torch.randint(0, 256, (9, 32, 32, 3), dtype=torch.uint8)
        for row, each in enumerate(pixels):
            (data := tmp_path / "images").mkdir(exist_ok=True)
            Image.fromarray(each.numpy()).save(data / f"{row}.png")
        X, how = (pixels.permute(0, 3, 1, 2) / 255 - 0.5) / 0.02, {"onnx.mean": 0.5, "onnx.std": 0.02}
        head = [
            nn.Conv2d(3, 8, 3),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            *head,
        ]
    else:
        data = (X := 5 * torch.randn(9, 8)).numpy()
    module = nn.Sequential(*head).eval()
    torch.onnx.export(module, (X[:2],), tmp_path / "own.onnx", dynamo=dynamo)
    distclass.wrap(tmp_path / "own.onnx", tmp_path / "model", classes=range(max(2, width)), settings=how)
    logits = module(X).detach()
    expected = torch.softmax(logits if width > 1 else torch.hstack([0 * logits, logits]), 1)
    np.testing.assert_allclose(
        distclass.load_model(tmp_path / "model").predict_proba(data), expected, atol=1e-5
    )
