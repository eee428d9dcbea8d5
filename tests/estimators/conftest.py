"""Fixtures for the tests that build graphs."""

import pytest

from naive_student.base.compat import tf


@pytest.fixture
def session():
    with tf.Graph().as_default(), tf.Session() as new_session:
        yield new_session
