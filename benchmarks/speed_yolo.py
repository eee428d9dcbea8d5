"""The peer in speed.py: Ultralytics' YOLO26n-sem with random weights, as exported for OpenVINO.

Only its compiled graph is timed, which ends in the labels. Preparing the image is left out.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

SIZE = 384, 480  # 360×480, padded to its stride.
CLASSES = 11


def offline(folder: Path) -> object:
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(folder))
    os.chdir(folder)
    import ultralytics  # It reads those variables.

    ultralytics.settings.update(sync=False)
    return ultralytics


def exported(folder: Path, size: tuple = SIZE) -> Path:
    ultralytics = offline(folder)
    Path("classes").mkdir()
    layout = ultralytics.YOLO("yolo26n-sem.yaml").model.yaml
    Path("classes/yolo26n-sem.yaml").write_text(json.dumps({**layout, "nc": CLASSES}))
    model = ultralytics.YOLO("classes/yolo26n-sem.yaml", task="semantic")
    (path,) = Path(model.export(format="openvino", imgsz=size)).glob("*.xml")
    return path


def main(steps: int, threads: int, folder: Path) -> None:
    with contextlib.redirect_stdout(sys.stderr):
        path = exported(folder)
    import openvino  # Not before the telemetry is blocked.

    config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    image = np.random.default_rng(0).random((1, 3, *SIZE), np.float32)
    for _ in sys.stdin:
        started = time.perf_counter()
        for _ in range(steps):
            request.infer([image])
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    sys.modules["openvino_telemetry"] = None  # Its converter would report its use.
    with tempfile.TemporaryDirectory() as name:
        main(int(sys.argv[2]), int(sys.argv[3]), Path(name))
