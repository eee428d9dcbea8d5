"""Writes TensorBoard events into the same event file that the Estimator uses in a folder."""

import os
import time

from naive_student.base import files
from naive_student.base.compat import tf


class EventFile:
    """A folder's one event file. All writers must share it: TensorBoard follows only the newest."""

    def __init__(self, folder: files.PathLike) -> None:
        self._folder = folder

    def write(self, event: tf.Event) -> None:
        """Writes and flushes, as a killed process flushes nothing."""
        event.wall_time = time.time()
        writer = tf.summary.FileWriterCache.get(os.fspath(self._folder))
        writer.add_event(event)
        writer.flush()

    def discard_after(self, step: int) -> None:
        """Tells TensorBoard to drop later steps, which a kill or a rollback has undone."""
        self.write(tf.Event(step=step + 1, session_log=tf.SessionLog(status=tf.SessionLog.START)))
