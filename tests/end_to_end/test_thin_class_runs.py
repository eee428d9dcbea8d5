"""The default recipe's first model, on real weights, draws hairlines at their true size."""

import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, cli

pytestmark = pytest.mark.slow


def test_quick_finds_cracks_and_gets_their_area_right(tmp_path):
    subprocess.check_call([sys.executable, ROOT / "tools/hairlines.py", tmp_path / "data"])
    data, run = f"--data_dir={tmp_path / 'data'}", tmp_path / "run"
    cli("train", "--gin_file=quick.gin", data, f"--run_dir={run}").ok()

    scores = json.loads(cli("evaluate", f"--model={run}", data, "--json").ok())
    confusion = np.array(scores["confusion"])
    assert scores["iou"]["crack"] > 0.55
    assert confusion[:, 1].sum() / confusion[1].sum() == pytest.approx(1, abs=0.1)
