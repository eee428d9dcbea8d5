"""Finds and checks the weights that each round starts from, before any training."""

from pathlib import Path
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence

from naive_student import errors, files
from naive_student.estimators.inference import export
from naive_student.estimators.networks import hub, network
from naive_student.estimators.tasks.model import Shapes
from naive_student.estimators.training import checkpoints, pretrained
from naive_student.experiments.console import Console
from naive_student.experiments.planning import planner, rounds
from naive_student.experiments.store.run_dir import RoundDir, RunDir
from naive_student.input_fns import records


class Origin(NamedTuple):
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
    plans: Sequence[planner.Plan],
    shapes: Mapping[str, Shapes],
    data: records.Data,
    run: RunDir,
    console: Console,
    download: bool,
) -> Dict[str, Origin]:
    """Checks that every warm start fits. Returns the origins that lie outside the run, by round."""
    found: Dict[str, Origin] = {}
    earlier: List[str] = []
    for plan in plans:
        name = plan.round.warm_start_from
        with errors.prefixed(f"Round {plan.name}"):
            if name == rounds.BEST or name in earlier:
                for other in earlier if name == rounds.BEST else [str(name)]:
                    source = (
                        f"'{name}' may be round {other}, which"
                        if name == rounds.BEST
                        else f"round {other}"
                    )
                    plan.warm_start.plan(shapes[plan.name], shapes[other], source)
            elif name is not None and (
                name != rounds.PRETRAINED or plan.round.network.backbone.pretrained()
            ):
                kept = _as_recorded(plan, run.round(plan.name))
                if kept:
                    found[plan.name] = kept
                elif name == rounds.PRETRAINED:
                    found[plan.name] = _pretrained(plan, shapes[plan.name], console, download)
                else:
                    found[plan.name] = _checkpoint(plan, shapes[plan.name], data, earlier)
        earlier.append(plan.name)
    return found


def _source(plan: planner.Plan) -> str:
    name = plan.round.warm_start_from
    return str(plan.round.network.backbone.pretrained() if name == rounds.PRETRAINED else name)


def _as_recorded(plan: planner.Plan, folder: RoundDir) -> Optional[Origin]:
    """A round that has trained needs its source no longer, so one that has gone is no fault."""
    record, source = folder.record("train"), _source(plan)
    if not (record and folder.has_trained() and record.notes.get("source") == source):
        return None
    if plan.round.warm_start_from == rounds.PRETRAINED and hub.is_name(source):
        at_hand = hub.find(source)
        if at_hand and files.digest_input(at_hand) == record.fingerprint["the starting weights"]:
            return None
    elif Path(source).expanduser().exists() or checkpoints.files_of(Path(source).expanduser()):
        return None
    return Origin(
        str(plan.round.warm_start_from), source, None, record.fingerprint["the starting weights"]
    )


def _pretrained(plan: planner.Plan, shapes: Shapes, console: Console, download: bool) -> Origin:
    source = _source(plan)
    path = hub.find(source)
    if path is None:
        if not download:
            return Origin(rounds.PRETRAINED, source)
        console.say(f"Downloading {source} from Hugging Face.")
        path = hub.download(source)
    theirs = {
        name: value.shape
        for name, value in pretrained.read(plan.round.network.backbone, path).items()
    }
    plan.warm_start.plan(shapes, theirs, source, scope=network.BACKBONE)
    ignored = sorted(set(theirs) - set(shapes))
    if ignored and not plan.warm_start.rename:
        raise errors.InputError(
            f"{source} is for a larger network: it also holds {errors.short_list(ignored, 2)}. Use "
            "weights of the same depth."
        )
    return Origin(rounds.PRETRAINED, source, path.absolute(), files.digest_input(path))


def _checkpoint(
    plan: planner.Plan, shapes: Shapes, data: records.Data, earlier: Sequence[str]
) -> Origin:
    source = _source(plan)
    prefix = _prefix(source, earlier)
    checkpoints.check_path(prefix, "Round.warm_start_from")
    try:
        theirs = {name: value.shape for name, value in checkpoints.read(prefix).items()}
    except checkpoints.DamagedCheckpoint as error:
        raise errors.InputError(
            f"{prefix} is damaged ({error}). Warm-start from another checkpoint."
        ) from error
    loaded = plan.warm_start.plan(shapes, theirs, str(prefix))
    saved_model = RoundDir(prefix.parent).saved_model
    if saved_model.exists() and any(name.startswith(f"{network.HEADS}/") for name in loaded):
        names = [entry.name for entry in export.Metadata.load(saved_model).classes]
        if names != data.class_names:
            raise errors.InputError(
                f"{source} was trained on other classes, or in another order "
                f"({errors.short_list(names)}). Start its last layer afresh with warm_start.skip = "
                f"['{network.HEADS}']."
            )
    return Origin(source, source, prefix.absolute(), checkpoints.digest(prefix))


def _prefix(source: str, earlier: Sequence[str]) -> Path:
    path, what = Path(source).expanduser(), "Round.warm_start_from"
    if path.suffix == ".index" and path.exists():
        return path.with_suffix("")
    if checkpoints.files_of(path):
        return path
    if path.name == source and not path.exists():
        close = errors.closest_name(source, [*earlier, rounds.BEST, rounds.PRETRAINED])
        if close:
            raise errors.InputError(
                f"{what} is '{source}', which is no round and no path. Did you mean '{close}'?"
            )
    errors.existing_path(path, what)
    if RunDir(path).marker.exists():
        return RunDir(path).finished_round(None, what).weights
    # TensorFlow would take a folder to mean its latest checkpoint, which need not be its best.
    inside = sorted(index.with_suffix("") for index in path.glob("*.index"))
    if len(inside) != 1:
        holds = (
            f"several checkpoints. Name one, such as {inside[-1]}" if inside else "no checkpoint"
        )
        raise errors.InputError(
            f"{what}: {path} holds {holds}. A run's or a round's folder works too."
        )
    return inside[0]
