"""The built-in tasks by the name that an export records, for commands that have no gin files."""

from typing import Dict

from naive_student.estimators.tasks import base, classification, panoptic, semantic

# With default settings, which is enough to score. A task comes before those whose metrics it has.
TASKS: Dict[str, base.Task] = {
    task.NAME: task
    for task in (panoptic.Panoptic(), semantic.Semantic(), classification.Classification())
}
