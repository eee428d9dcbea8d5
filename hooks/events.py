"""Writes TensorBoard events into the one event file that the Estimator uses in a folder.

All writers must share that file, as TensorBoard follows only the newest.
"""

import os
import time

from naive_student.base import files
from naive_student.base.compat import tf


def write(folder: files.PathLike, event: tf.Event) -> None:
    """Writes and flushes, as a killed process flushes nothing."""
    event.wall_time = time.time()
    writer = tf.summary.FileWriterCache.get(os.fspath(folder))
    writer.add_event(event)
    writer.flush()


def discard_after(folder: files.PathLike, step: int) -> None:
    """Tells TensorBoard to drop later steps, which a kill or a rollback has undone."""
    write(folder, tf.Event(step=step + 1, session_log=tf.SessionLog(status=tf.SessionLog.START)))
