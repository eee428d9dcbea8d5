"""What a way of distributing must say."""

import dataclasses
from typing import Any, Dict, Optional, Sequence

from naive_student.compat import tf
from naive_student.estimators.distribution.replicas import Replica

# So that messages to and from peers need not queue behind the arithmetic.
INTER_OP_THREADS = 4


@dataclasses.dataclass
class Distribution:
    """One process's side of it. This base has one device and no peers.

    Attributes:
      batch_size: The crops that make one update.
      worker: This process's place among the workers. The chief's is 0.
      workers: How many processes compute.
      servers: How many parameter servers there are.
    """

    batch_size: int = 1
    worker: int = 0
    workers: int = 1
    servers: int = 0

    def batch_slices(self) -> Sequence[slice]:
        """Returns the crops of a batch that each of this process's devices takes."""
        return [slice(self.worker, None, self.workers)]

    def replica(self) -> Replica:
        """Returns a new one, for the graph that the calling thread is about to build."""
        return Replica(batch_size=self.batch_size)

    def run_options(self, session_config: tf.ConfigProto) -> Dict[str, Any]:
        """Returns arguments for RunConfig."""
        return {"session_config": session_config}

    def saver(self) -> Optional[tf.train.Saver]:
        """Returns one to use in place of the Estimator's."""
        return None
