"""The base of the ways to distribute training, which itself trains on one device."""

import contextlib
import dataclasses
from typing import Any, ClassVar, Iterator, Optional, Sequence

from naive_student.base.compat import tf
from naive_student.estimators.distribution.replicas import Replica

# So that messages to and from peers need not queue behind the arithmetic.
INTER_OP_THREADS = 4


@dataclasses.dataclass
class Distribution:
    """One process's part in a distributed training. This base has one device and no peers.

    Attributes:
      batch_size: The number of crops that make one update.
      worker: This process's index among the workers. The chief's is 0.
      workers: How many processes compute.
      servers: How many parameter servers there are.
    """

    # Whether each worker takes whole steps of its own.
    IS_ASYNCHRONOUS: ClassVar[bool] = False

    batch_size: int = 1
    worker: int = 0
    workers: int = 1
    servers: int = 0

    def batch_slices(self) -> Sequence[slice]:
        """Returns the crops of a batch that each of this process's devices takes."""
        return [slice(self.worker, None, self.workers)]

    def replica(self) -> Replica:
        """Returns a new Replica, for the graph that the calling thread is about to build."""
        return Replica(batch_size=self.batch_size)

    @contextlib.contextmanager
    def plain_replica(self) -> Iterator[Replica]:
        """Yields a Replica for code that is written for one process. All weigh the same in it."""
        replica = self.replica()
        yield dataclasses.replace(replica, batch_size=replica.count)

    def run_config(self, session_config: tf.ConfigProto, **options: Any) -> tf.estimator.RunConfig:
        """Returns the Estimator's RunConfig, with this distribution's strategy or placement.

        Args:
          session_config: For all sessions. It may be changed in place.
          **options: Further arguments of RunConfig.
        """
        return tf.estimator.RunConfig(session_config=session_config, **options)

    def saver(self) -> Optional[tf.train.Saver]:
        """Returns a Saver to use in place of the Estimator's, or None to keep that."""
        return None
