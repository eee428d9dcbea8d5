"""Finds the images that are labelled already: those in --data_dir, and those of the model's run."""

import contextlib
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional, Sequence

from naive_student import errors, serialization
from naive_student.experiments.store.run_dir import RunDir
from naive_student.input_fns import records, spec
from naive_student.input_fns.decoding import Decoding
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import inspection, labeled_images, parallel


class KnownLabels(NamedTuple):
    """Labelled images.

    Attributes:
      everything: In any split. No frame that repeats one is chosen.
      trained_on: Those that a model learns from, so that they cover something.
      classes: Of the folders, if any were given.
      decoding: How images are read.
    """

    everything: List[inspection.Inspected]
    trained_on: List[inspection.Inspected]
    classes: Sequence[spec.Class]
    decoding: Decoding


def find(
    data_dirs: Sequence[Path],
    run: Optional[RunDir],
    model_decoding: Optional[Decoding],
    findings: Findings,
    progress: parallel.Progress,
) -> KnownLabels:
    """Reads the labelled images. `findings` gets only warnings, as nothing is held out here."""
    # Only the images count here, and those that wait to be corrected need not be chosen again.
    options = DatasetOptions(prelabels="keep", added_classes="absent", conflicts="keep")
    decoding = model_decoding or Decoding(options.upright, options.bands, options.value_range)
    classes: Sequence[spec.Class] = ()
    everything: List[inspection.Inspected] = []
    trained_on: Dict[bytes, inspection.Inspected] = {}
    if data_dirs:
        own_findings = Findings()
        labeled = labeled_images.read(
            data_dirs[0],
            options,
            own_findings,
            progress,
            model_decoding=model_decoding,
            further_roots=data_dirs[1:],
        )
        findings.warnings += own_findings.warnings
        classes, decoding = labeled.classes, labeled.decoding
        for split, items in labeled.splits.items():
            everything += items
            if split == "train":
                trained_on.update((item.thumbnail, item) for item in items)
    if run and run.data.exists():
        data, lost = serialization.read(run.data, records.Data), []
        # The folders hold the run's images too, as a rule, and then those must not count twice.
        names = {item.record.name for item in trained_on.values()}
        for split in spec.SPLITS:
            for record in getattr(data, split):
                item = _inspected(record, decoding)
                if item is None:
                    lost.append(record.name)
                    continue
                everything.append(item)
                if split == "train" and record.name not in names:
                    trained_on[item.thumbnail] = item
        if lost and not data_dirs:
            findings.warnings.append(
                f"Labelled images of {run.path} that are no longer where they were: {len(lost)} "
                f"({errors.short_list(lost)}). Give --data_dir, or they may be chosen again."
            )
    return KnownLabels(everything, list(trained_on.values()), classes, decoding)


def _inspected(record: records.Record, decoding: Decoding) -> Optional[inspection.Inspected]:
    with contextlib.suppress(errors.InputError, OSError):
        return inspection.inspect_image(record.name, Path(record.image), decoding)
    return None
