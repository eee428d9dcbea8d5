"""Builds a round's tf.estimator.Estimator around any `model_fn`."""

from pathlib import Path
from typing import Any, Callable, Optional

import gin

from naive_student.base.compat import tf
from naive_student.estimators.distribution.base import Distribution

EVAL_NAME = "val"

# Takes features, labels, the mode and the RunConfig.
ModelFunction = Callable[[Any, Any, str, tf.estimator.RunConfig], tf.estimator.EstimatorSpec]


def build(
    model_function: ModelFunction,
    model_dir: Path,
    session_config: tf.ConfigProto,
    seed: int = 0,
    warm_start_from: Optional[tf.estimator.WarmStartSettings] = None,
    distribution: Optional[Distribution] = None,
) -> tf.estimator.Estimator:
    """Returns an Estimator with the stock saver and summaries off, as our hooks do both.

    Args:
      model_function: Runs in the gin scope of this call, on whichever thread it is called.
      model_dir: The folder for checkpoints and events.
      session_config: For all of its sessions.
      seed: The graph's random seed.
      warm_start_from: The first weights, for a round that has no checkpoint yet.
      distribution: How the training is shared. None trains on one device.
    """
    run_config = (distribution or Distribution()).run_config(
        session_config,
        model_dir=str(model_dir),
        tf_random_seed=seed,
        save_summary_steps=0,
        save_checkpoints_steps=None,
        save_checkpoints_secs=None,
        log_step_count_steps=None,
    )
    gin_scope = gin.current_scope()

    # A closure, because a strategy deep-copies the Estimator but not a function.
    def model_fn(
        features: Any, labels: Any, mode: str, config: tf.estimator.RunConfig
    ) -> tf.estimator.EstimatorSpec:
        with gin.config_scope(gin_scope):
            return model_function(features, labels, mode, config)

    return tf.estimator.Estimator(model_fn, config=run_config, warm_start_from=warm_start_from)
