"""A model of many-band, signed images, from training to `predict`, `evaluate` and `serve`."""

import io
import json

import numpy as np
import pytest
import tifffile
from helpers import Run, cli, noise, save
from PIL import Image
from servers import serving

from naive_student.input_fns.media import images


def test_the_bands_and_the_range_travel_with_the_model(tmp_path):
    root = tmp_path / "data"
    for seed, split in enumerate(["train"] * 3 + ["val"]):
        picture = noise(seed)
        save(root / split / f"labels/{seed}.png", np.uint8(picture[..., 0] > 128))
        bands = np.dstack([noise(seed + 9)[..., :2], picture]).astype(np.int16) * 8 - 1024
        scan = root / split / f"images/{seed}.tif"
        scan.parent.mkdir(exist_ok=True)
        tifffile.imwrite(scan, bands, photometric="minisblack", planarconfig="contig")
    (root / "classes.txt").write_text("dark\nbright\n")
    run = Run(tmp_path / "run", root, "dataset.bands = [2, 3, 4]")
    assert "measured on the training images" in " ".join(run.train().ok().split())

    (metadata,) = run.round().rglob("model.json")
    low, high = json.loads(metadata.read_text())["value_range"]
    assert (low, high) == pytest.approx((-1024, 1016), abs=10)
    card = next(run.path.rglob("model_card.md")).read_text()
    assert "[2, 3, 4]" in card and f"{low:g} to {high:g}" in card

    # The same picture, converted as the card says, must get the same answer.
    by_card = np.floor(256 * (bands[..., 2:] - low) / (high - low)).clip(0, 255).astype(np.uint8)
    model = f"--model={run.path}"
    cli("predict", model, f"--input={scan}", f"--output_dir={tmp_path}/out").ok()
    labels = images.read_labels(tmp_path / "out/labels/3.png")
    with serving(run.path) as server:
        served = Image.open(io.BytesIO(server.ok(":mask", scan.read_bytes())))
        by_tensor = server.ok(":predict", {"instances": [by_card.tolist()]})
    np.testing.assert_array_equal(served, labels)
    np.testing.assert_array_equal(by_tensor["predictions"][0]["labels"], labels)
    assert set(labels.ravel()) == {0, 1}
    scores = json.loads(cli("evaluate", model, f"--data_dir={root}", "--split=val", "--json").ok())
    assert scores["miou"] == run.results()["rounds"][0]["metrics"]["val"]["miou"]
