"""A plug-in task that logs each batch, and suffers the faults that files in $FAULTS ask for.

A file named `<round>.<kind>.<step>` strikes once, on the step that would bring the count to
`<step>`, unless it holds the word 'always'. Being outside gin, they change no fingerprint.
With `.worker` at its end, it strikes a worker other than the chief, on that step or a later one.
"""

import dataclasses
import os
import signal
import time
import zlib
from pathlib import Path

import gin
import numpy as np

from naive_student import Semantic, tf
from naive_student.input_fns.loading import batches


def strikes(scope, kind, step):
    folder = Path(os.environ.get("FAULTS", "/nonexistent"))
    path = folder / f"{scope}.{kind}.{step}"
    if '"type": "worker"' in os.environ.get("TF_CONFIG", ""):
        aimed = folder.glob(f"{scope}.{kind}.*.worker")
        path = next((one for one in aimed if int(one.suffixes[-2][1:]) <= step), path)
    if not path.exists():
        return False
    if path.read_text() != "always":
        path.unlink()
    return True


def interfere(scope, phase, step):
    if strikes(scope, f"kill_{phase}", step):
        os.kill(os.getpid(), signal.SIGKILL)
    pause = Path(os.environ.get("FAULTS", "/nonexistent")) / f"{scope}.pause_{phase}.{step}"
    if pause.exists():
        pause.with_name("paused").touch()
        while pause.exists():
            time.sleep(0.05)


_make_batch = batches.TrainBatches.__call__


def _make_batch_or_stall(self, number, *share):
    if strikes("any", "stall_input", number):
        time.sleep(3600)
    if strikes("any", "dry_input", number):
        raise StopIteration
    if strikes("any", "refused_input", number):
        raise ConnectionRefusedError("the image store is down")
    return _make_batch(self, number, *share)


batches.TrainBatches.__call__ = _make_batch_or_stall


@gin.configurable
def loss_factor(value=1.0):
    return value


@gin.configurable
@dataclasses.dataclass(frozen=True)
class Faulty(Semantic):
    def losses(self, outputs, labels, domain):
        scope, graph = gin.current_scope_str(), tf.get_default_graph()
        training = labels.shape.is_fully_defined()

        def on_step(step, labels):
            step += training
            if training:
                print("batch", step, zlib.crc32(labels.tobytes()), "ops", graph.version, flush=True)
            interfere(scope, "train" if training else "eval", step)
            kinds = (
                ("nan_loss", "inf_loss", "nan_gradient", "nan_weight")
                if training
                else ("nan_eval", "", "", "")
            )
            struck = [strikes(scope, kind, step) for kind in kinds]
            extra = np.nan if struck[0] else np.inf if struck[1] else 0
            if not training and strikes(scope, "worse_eval", step):
                extra = 100
            return np.float32([extra, np.nan if struck[2] else 1, np.nan if struck[3] else 0])

        extra, on_gradient, on_weight = tf.unstack(
            tf.py_func(on_step, [tf.train.get_global_step(), labels], tf.float32), 3
        )
        logits = tf.custom_gradient(lambda x: (tf.identity(x), lambda back: back * on_gradient))(
            outputs["classes"]
        )
        moving = next((v for v in tf.global_variables() if "moving_mean" in v.name), None)
        if training and moving is not None and not tf.distribute.has_strategy():
            with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
                tf.add_to_collection(
                    tf.GraphKeys.UPDATE_OPS, moving.assign_add(tf.fill(moving.shape, on_weight))
                )
        terms = super().losses({"classes": logits}, labels, domain)
        return {name: loss_factor() * term + extra for name, term in terms.items()}

    def unflip(self, scores):
        """Is called once for each frame that is labelled at one scale."""
        Faulty.labeled = getattr(Faulty, "labeled", 0) + 1
        interfere(gin.current_scope_str(), "label", Faulty.labeled)
        return super().unflip(scores)
