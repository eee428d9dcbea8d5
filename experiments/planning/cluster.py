"""The gin settings for several workers or GPUs, and checks that a batch can be split among them."""

import dataclasses
import re
from typing import List, Optional, Sequence

import gin

from naive_student.base import compat, errors, settings
from naive_student.estimators.distribution.base import Replica
from naive_student.estimators.tasks.model import Shapes
from naive_student.experiments.planning import planner

ALL_REDUCE, PS_SYNC, PS_ASYNC = MODES = "all_reduce", "ps_sync", "ps_async"
_CROPS_FOR_BATCH_NORM = 4


@gin.configurable("cluster")
@dataclasses.dataclass(frozen=True)
class Cluster(settings.Settings):
    """How several workers or GPUs train together.

    Attributes:
      mode: 'all_reduce', 'ps_sync' or 'ps_async', as the gin file of that name sets it. With
        None, `--workers` takes the first, and TF_CONFIG is not used.
      servers: How many parameter servers `--workers` starts, for a mode that has them.
      devices: Those that a lone process trains on, such as ['/gpu:0', '/gpu:1']. None takes as
        many of its GPUs as can each have four crops.
      wait_seconds: How long the nodes wait for one that has not started yet.
      silence_seconds: How long a node may go unheard before it counts as lost. Raise it if the
        shared disk is slow to show changes.
      trusted_network: Lets `--workers` run where the system allows it no private network. Whoever
        can reach this machine can then run code as you.
    """

    GIN_NAME = "cluster"

    mode: Optional[str] = None
    servers: int = 1
    devices: Optional[Sequence[str]] = None
    wait_seconds: float = 600.0
    silence_seconds: float = 10.0
    trusted_network: bool = False

    def check(self) -> None:
        self.one_of("mode", MODES)
        self.at_least(1, "servers", "wait_seconds")
        self.at_least(3, "silence_seconds")
        if self.devices is not None:
            existing = [
                *_gpus(),
                *(name for name in self.devices if re.fullmatch(r"/cpu:\d", name)),
            ]
            usable = len(set(self.devices).intersection(existing)) == len(self.devices) > 0
            self.require("devices", usable, f"distinct, and of {_gpus() or ['/cpu:0', '/cpu:1']}")
            is_first = len(self.devices) > 1 or self.devices[0] == [*_gpus(), "/cpu:0"][0]
            self.require("devices", is_first, "several, as CUDA_VISIBLE_DEVICES chooses one")

    def lost_node_error(self, node: str) -> errors.RunError:
        """Returns the error for a node that has been silent for too long."""
        return errors.RunError(
            f"{node} has not answered for {self.silence_seconds:g} s. If it is only slow, raise "
            "cluster.silence_seconds. The same command on every node resumes."
        )


def _gpus() -> List[str]:
    return [f"/gpu:{number}" for number in range(compat.gpu_count())]


def _missing_crop(plan: planner.Plan, count: int) -> Optional[str]:
    """Names the kind of crop that some of `count` replicas would lack, if any."""
    labeled, size = plan.round.batch_counts[0], plan.round.batch_size
    replicas = [Replica(index, count) for index in range(count)]
    if size < count:
        return "a crop"
    if plan.method.READS_UNLABELED and labeled < count:
        return "a labelled crop"
    needs_unlabeled = plan.round.method and plan.round.uses_unlabeled
    if needs_unlabeled and any(
        replica.share(size) == replica.share(labeled) for replica in replicas
    ):
        return "an unlabelled crop"
    return None


def devices_for(plan: planner.Plan) -> Sequence[str]:
    """Returns the devices on which a lone process trains a round. None or one is the default."""
    gpus = _gpus()[: plan.round.batch_size // _CROPS_FOR_BATCH_NORM]
    while len(gpus) > 1 and _missing_crop(plan, len(gpus)):
        gpus.pop()
    return Cluster().devices or gpus


def check_batch_split(plan: planner.Plan, shapes: Shapes, count: int) -> List[str]:
    """Raises InputError if the round's batch cannot be split among the replicas.

    Args:
      plan: The round.
      shapes: Of its network's variables.
      count: How many replicas share each batch.

    Returns:
      A warning, if each one's part is too small for batch norm.
    """
    if count <= 1:
        return []
    size, lacking = plan.round.batch_size, _missing_crop(plan, count)
    if lacking:
        share = "" if lacking == "a crop" else f", {plan.round.batch_counts[0]} of them labelled"
        raise errors.InputError(
            f"Round {plan.name}: each of {count} workers needs {lacking}, and a batch has {size}"
            f"{share}. Raise {plan.scope}/Round.batch_size, which is for all of them together, or "
            "use fewer workers."
        )
    has_batch_norm = any(name.endswith("/moving_mean") for name in shapes)
    if has_batch_norm and size // count < _CROPS_FOR_BATCH_NORM:
        return [
            f"Round {plan.name}: a worker's batch norm sees only {size // count} of the {size} "
            f"crops, which can cost accuracy. Raise {plan.scope}/Round.batch_size to "
            f"{_CROPS_FOR_BATCH_NORM * count}, or use fewer workers."
        ]
    return []
