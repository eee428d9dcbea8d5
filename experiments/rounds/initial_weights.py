"""Finds and checks the weights that each round warm-starts from, before any training."""

import contextlib
from pathlib import Path
from typing import Dict, NamedTuple, Optional, Sequence

from naive_student.base import errors, files
from naive_student.estimators.networks import hub
from naive_student.estimators.training import checkpoints
from naive_student.experiments.console import Console
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.planning.rounds import BEST, PRETRAINED, Experiment
from naive_student.experiments.rounds.base import Request, Workload
from naive_student.experiments.store import fingerprints
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.store.stage_records import TrainRecord

_SETTING = "Round.warm_start_from"


class InitialWeights(NamedTuple):
    """Where a round's first weights come from.

    Attributes:
      name: 'pretrained', a round's name, or a path as the user wrote it.
      source: The name, or for pretrained weights the hub name or the file.
      path: A checkpoint's prefix, or a pretrained file. None if it is not at hand.
      digest: Of the content.
    """

    name: str
    source: str
    path: Optional[Path] = None
    digest: Optional[str] = None


def check(
    plans: Sequence[Plan], workload: Workload, request: Request, console: Console
) -> Dict[str, InitialWeights]:
    """Raises InputError unless every round's warm start fits its model.

    Args:
      plans: All rounds, in order.
      workload: Knows each round's variables.
      request: For the rounds that have already trained. A dry run fetches no pretrained weights.
      console: Announces a download.

    Returns:
      The weights that come from outside the run, by round.
    """
    external: Dict[str, InitialWeights] = {}
    earlier: Dict[str, Plan] = {}
    for plan in plans:
        name, shapes = plan.round.warm_start_from, workload.variable_shapes(plan)
        source = workload.pretrained_source(plan) if name == PRETRAINED else name
        with errors.prefixed(f"Round {plan.name}"):
            if name == BEST:
                for other in earlier.values():
                    candidate = f"'{BEST}' may be round {other.name}, which"
                    plan.warm_start.plan(shapes, workload.variable_shapes(other), candidate)
            elif name in earlier:
                plan.warm_start.plan(
                    shapes, workload.variable_shapes(earlier[name]), f"round {name}"
                )
            elif name is not None and source is not None:
                weights = _recorded(name, source, request.started_training(plan.name))
                if weights is None and name == PRETRAINED:
                    weights = _pretrained(plan, source, workload, console, not request.is_dry_run)
                external[plan.name] = weights or _checkpoint(plan, source, workload, list(earlier))
        earlier[plan.name] = plan
    return external


def checkpoints_from_outside(plans: Sequence[Plan]) -> Dict[str, Path]:
    """Returns the prefix of each checkpoint outside the run that these rounds start from.

    The keys are the values of `Round.warm_start_from`. `check` explains any that lead nowhere.
    """
    prefixes, not_paths = {}, [BEST, PRETRAINED, *Experiment().rounds]
    for name in (plan.round.warm_start_from for plan in plans):
        if name and name not in not_paths:
            with contextlib.suppress(errors.InputError):
                prefixes[name] = _checkpoint_prefix(name, [])
    return prefixes


def _recorded(name: str, source: str, record: Optional[TrainRecord]) -> Optional[InitialWeights]:
    """Returns the weights that a round has started from, unless `source` must be checked again.

    A round that has trained needs its source no longer, so one that has gone is no fault. It keeps
    the revision of a model on the Hub that it has started from.
    """
    if record is None or record.weights_source != source:
        return None
    digest = record.fingerprint[fingerprints.INITIAL_WEIGHTS]
    if name == PRETRAINED and hub.is_name(source):
        return InitialWeights(name, source, hub.find_by_digest(source, digest), digest)
    path = Path(source).expanduser()
    is_at_hand = path.exists() or bool(checkpoints.files_of(path))
    return None if is_at_hand else InitialWeights(name, source, None, digest)


def _pretrained(
    plan: Plan, source: str, workload: Workload, console: Console, download: bool
) -> InitialWeights:
    path = hub.fetch(source, console.say) if download else hub.find(source)
    if path is None:
        return InitialWeights(PRETRAINED, source)
    workload.check_pretrained(plan, path)
    return InitialWeights(PRETRAINED, source, path.absolute(), files.digest_input(path))


def _checkpoint(
    plan: Plan, source: str, workload: Workload, earlier_rounds: Sequence[str]
) -> InitialWeights:
    prefix = _checkpoint_prefix(source, earlier_rounds)
    checkpoints.check_path(prefix, _SETTING)
    try:
        checkpoints.read(prefix)
    except checkpoints.DamagedCheckpoint as error:
        raise errors.InputError(
            f"{prefix} is damaged ({error}). Warm-start from another checkpoint."
        ) from error
    loaded = plan.warm_start.plan(
        workload.variable_shapes(plan), checkpoints.shapes(prefix), str(prefix)
    )
    workload.check_checkpoint(plan, prefix, list(loaded))
    return InitialWeights(source, source, prefix.absolute(), checkpoints.digest(prefix))


def _checkpoint_prefix(source: str, earlier_rounds: Sequence[str]) -> Path:
    """Takes a prefix, an index file, a run, or a folder with one checkpoint."""
    path = Path(source).expanduser()
    if path.suffix == ".index" and path.exists():
        return path.with_suffix("")
    if checkpoints.files_of(path):
        return path
    if path.name == source and not path.exists():
        intended = errors.closest_name(source, [*earlier_rounds, BEST, PRETRAINED])
        if intended:
            raise errors.InputError(
                f"{_SETTING} is '{source}', which is no round and no path. "
                f"Did you mean '{intended}'?"
            )
    errors.existing_path(path, _SETTING)
    if RunDir(path).marker.exists():
        return RunDir(path).finished_round(None, _SETTING).weights
    # TensorFlow would take a folder to mean its latest checkpoint, which need not be its best.
    prefixes = sorted(index.with_suffix("") for index in path.glob("*.index"))
    if len(prefixes) != 1:
        contents = (
            f"several checkpoints. Name one, such as {prefixes[-1]}"
            if prefixes
            else "no checkpoint"
        )
        raise errors.InputError(
            f"{_SETTING}: {path} holds {contents}. A run's or a round's folder works too."
        )
    return prefixes[0]
