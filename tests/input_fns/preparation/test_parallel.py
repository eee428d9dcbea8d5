"""Forked workers give what threads would, whatever befalls them."""

import os

import psutil
import pytest

from naive_student.base import cores, errors
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.preparation import parallel

pytestmark = pytest.mark.skipif(cores.available() < 2, reason="one core forks no workers")


def forked(function):
    return parallel.apply(function, range(100), "", Findings().progress, may_fork=True)


def test_results_keep_their_order_and_large_images_are_left_to_the_parent():
    def work(number):
        if number == 7:
            raise errors.InputError("seven is bad")
        with parallel.reserved((10_000, 10_000) if number == 70 else (10, 10)):
            return number, os.getpid()

    results = list(forked(work))
    assert results.pop(7).text == "seven is bad"
    assert [number for number, _ in results] == [*range(7), *range(8, 100)]
    assert [number for number, process in results if process == os.getpid()] == [70]


def test_a_dead_workers_items_are_still_done():
    parent = os.getpid()

    def work(number):
        if number == 11 and os.getpid() != parent:
            os._exit(1)
        return -number - 1

    assert list(forked(work)) == list(range(-1, -101, -1))


def test_a_bug_is_raised_and_leaves_no_process():
    before = psutil.Process().children()
    with pytest.raises(ZeroDivisionError):
        list(forked(lambda number: 1 / (number - 5)))
    assert psutil.Process().children() == before
