"""Sends 5,000 requests from four loopback clients, and compares the end with the start."""

import argparse
import base64
import concurrent.futures
import http.client
import io
import json
import re
import statistics
import subprocess
import sys
import threading
import time
from typing import Tuple

import launch
import numpy as np
import psutil
from PIL import Image

REQUESTS, CLIENTS, WINDOW = 5000, 4, 1000
WARM_UP = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="A run or an export, such as the demo's.")
    words = [*launch.COMMAND, "serve", "--port=0"]
    server = psutil.Popen(
        [*words, f"--model={parser.parse_args().model}"], stdout=subprocess.PIPE, text=True
    )
    port, own = int(re.search(r":(\d+)/$", server.stdout.readline())[1]), threading.local()
    file = io.BytesIO()
    Image.fromarray(np.random.RandomState(0).randint(0, 256, (96, 128, 3), np.uint8)).save(
        file, "JPEG"
    )
    instances = [{"b64": base64.b64encode(file.getvalue()).decode()}]
    as_json = json.dumps({"signature_name": "encoded", "instances": instances})

    def ask(number: int) -> Tuple[int, float, float]:
        if not hasattr(own, "link"):
            own.link = http.client.HTTPConnection("127.0.0.1", port)
        verb, body = ("predict", as_json) if number % 2 else ("mask", file.getvalue())
        started = time.perf_counter()
        own.link.request("POST", f"/v1/models/default:{verb}", body)
        reply = own.link.getresponse()
        reply.read()
        return reply.status, 1000 * (time.perf_counter() - started), server.memory_info().rss / 1e6

    try:
        with concurrent.futures.ThreadPoolExecutor(CLIENTS) as pool:
            statuses, times, memory = zip(*pool.map(ask, range(WARM_UP + REQUESTS)))
    finally:
        server.terminate()
    ends = {
        name: [
            round(statistics.median(values[part]), 1)
            for part in (slice(WARM_UP, WARM_UP + WINDOW), slice(-WINDOW, None))
        ]
        for name, values in (("milliseconds", times), ("megabytes", memory))
    }
    failed = sum(status != 200 for status in statuses)
    print(json.dumps({"failed": failed, **ends}))
    sys.exit(bool(failed) or any(last > 1.1 * first for first, last in ends.values()))


if __name__ == "__main__":
    main()
