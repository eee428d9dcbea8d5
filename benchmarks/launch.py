"""How the benchmarks start naive-student."""

import sys

COMMAND = [sys.executable, "-m", "naive_student"]
ONE_THREAD = "--gin_param=runtime.threads=1"
