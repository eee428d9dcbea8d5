"""Files of rows, as people save them."""

import gzip

import numpy as np
import pytest

from naive_student.base import errors
from naive_student.input_fns.readers import row_files


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.csv", b"a,b\n1.5,-2\n3,4\n"),
        ("a.CSV", "sep=;\r\na;b\r\n1,5;\u22122\r\n;\r\n3;4\r\n".encode("utf-8-sig")),
        ("a.tsv", "\ta\tb\n0\t1.5\t-2\n1\t3\t4".encode("utf-16")),
        ("a.csv.gz", gzip.compress(b"1.5, -2\n3, 4\n\n")),
    ],
)
def test_csv_gives_the_same_numbers_however_it_is_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    rows = row_files.read(tmp_path / name)
    assert [[cell.number() for cell in row.values.values()] for row in rows] == [[1.5, -2], [3, 4]]


def test_arrays_come_row_by_row_in_either_order_and_objects_are_never_unpickled(tmp_path):
    values = np.arange(600_000.0).reshape(-1, 3, 1000)
    np.savez(tmp_path / "a.npz", c=values, f=np.asfortranarray(values))
    rows = [row.values for row in row_files.read(tmp_path / "a.npz")]
    for name in "cf":
        np.testing.assert_array_equal([row[name] for row in rows], values)
    np.savez(tmp_path / "b.npz", x=np.array([{}], object))
    with pytest.raises(errors.InputError, match="Python objects"):
        list(row_files.read(tmp_path / "b.npz"))


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.jsonl", b'{"x": 1}\n\n{"x": \n', r"row 2 \(line 3\): it is not JSON"),
        ("a.jsonl", b"[" * 100_000, "row 1: it is not JSON"),
        ("a.csv", b"a,b\n1,2\n1\n", r"row 2 \(line 3\): it has 1 cells"),
        ("a.csv", b"caf\xe9\n", "not text in UTF-8"),
        ("a.npz", b"PK", "cannot be read"),
        ("a.tfrecord", bytes(range(40)), "cannot be read"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(errors.InputError, match=cause):
        list(row_files.read(tmp_path / name))
