"""Damage to a checkpoint is noticed."""

import numpy as np

from naive_student.estimators.training import checkpoints


def test_no_damage_to_an_index_goes_unseen(tmp_path):
    tensors = {"a": np.arange(4, dtype=np.float32), "b": np.ones((2, 2), np.float32)}
    checkpoints.write(tmp_path / "c", tensors)
    whole, seen = (tmp_path / "c.index").read_bytes(), 0
    for place in range(len(whole)):
        for damaged in (
            whole[:place],
            whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :],
        ):
            (tmp_path / "c.index").write_bytes(damaged)
            try:
                np.testing.assert_equal(
                    checkpoints.read(tmp_path / "c"), tensors
                )  # Only padding was hit.
            except checkpoints.DamagedCheckpoint:
                seen += 1
    assert seen > 1.5 * len(whole)
