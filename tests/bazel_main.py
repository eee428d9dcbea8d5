"""Runs one test file under Bazel, which would otherwise only import it and pass."""

import os
import sys

import pytest

if __name__ == "__main__":
    temporary = os.path.join(os.environ["TEST_TMPDIR"], "pytest")
    options = ["-m", "not slow", "-p", "no:cacheprovider", f"--basetemp={temporary}"]
    sys.exit(pytest.main([*options, *sys.argv[1:]]))
