"""Which edits of a module count as a change."""

import hashlib

import pytest

from naive_student.experiments.planning import code_digests

SOURCE = """
import numpy as np
from . import layers
RATE = 0.1
np.random.seed(0)

def network(x, units=8):
    y = layers.dense(x[..., 1:, 0], units, name=f"layer{units:02d}")
    return np.tanh(y)

if __name__ == "__main__":
    import plots
    network(1)
"""


@pytest.fixture
def digests_of(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "project").mkdir()
    (tmp_path / "plots.py").touch()

    def digests(source, layers="dense = max"):
        (tmp_path / "project/model.py").write_text(source)
        (tmp_path / "project/layers.py").write_text(layers)
        return code_digests.of_modules(["project.model"])

    return digests


@pytest.mark.parametrize(
    "old, new, changed",
    [
        ("8):", '8):  # A comment.\n    """A docstring."""\n', []),
        ("units, name", "\n        units,\n        name", []),
        ("0.1", "1e-1\nimport os\nOTHER = 2\ndef plot(): return 1", []),
        ("(x, units=8)", "(x: int, units: int = 8) -> int", []),
        ("    return", "    print('y is', y.shape)\n    return", []),
        ("network(1)", "network(2)", []),
        ("tanh", "sin", ["network"]),
        ("units=8", "units=0", ["network"]),
        ("1:, 0", ":1, 0", ["network"]),
        ("    return", "    print(y.sort())\n    return", ["network"]),
        ("0.1", "0.2", ["RATE"]),
        ("import numpy", "import cupy", ["np"]),
        ("seed(0)", "seed(1)", ["its top level"]),
        ("0.1", "0.1\nlayers.dense = min", ["its top level"]),
        ("RATE =", "RATE = =", ["its top level"]),
    ],
)
def test_only_what_may_change_the_model_counts(old, new, changed, digests_of):
    before, after = digests_of(SOURCE), digests_of(SOURCE.replace(old, new))
    assert code_digests.changed(before, after) == [f"project/model.py ({one})" for one in changed]


def test_imported_modules_count_but_not_libraries(digests_of):
    before, after = digests_of(SOURCE), digests_of(SOURCE, layers="dense = min")
    assert code_digests.changed(before, after) == ["project/layers.py (dense)"]
    assert sorted(code_digests.modules_in(before)) == ["project.layers", "project.model"]


def test_digests_are_the_same_on_every_python(digests_of):
    assert digests_of(SOURCE)["project/model.py: network"].startswith("33038bfa08a2455c")


def test_a_record_of_bytes_alone_is_compared_by_bytes(digests_of):
    stored = {"project/model.py": hashlib.sha256(SOURCE.encode()).hexdigest()}
    assert code_digests.changed(stored, digests_of(SOURCE)) == []
    assert code_digests.changed(stored, digests_of(SOURCE + "#")) == ["project/model.py"]
