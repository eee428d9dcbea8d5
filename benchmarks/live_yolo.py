"""The peer in live.py. Given only a folder, it exports there. Given a video too, it predicts."""

import os
import sys
from pathlib import Path

import speed_yolo

SIZE = 384, 640  # Its default, for frames of 16:9.

if __name__ == "__main__":
    sys.modules["openvino_telemetry"] = None  # Its converter would report its use.
    folder = Path(sys.argv[1])
    if not sys.argv[2:]:
        speed_yolo.exported(folder, SIZE)
    else:
        ultralytics = speed_yolo.offline(folder)
        (model,) = folder.rglob("*_openvino_model")
        peer = ultralytics.YOLO(model, task="semantic")
        for _ in peer.predict(
            sys.argv[2],
            imgsz=SIZE,
            save=True,
            stream=True,
            verbose=False,
            project=os.fspath(folder / "out"),
        ):
            pass
