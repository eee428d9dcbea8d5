"""Takes a run through its rounds, starting a process for each stage that is not done."""

import dataclasses
from pathlib import Path
from typing import Any, Dict, Mapping, Optional, Sequence

from naive_student import errors, files
from naive_student.estimators.inference import export
from naive_student.estimators.training import checkpoints
from naive_student.experiments import console as consoles
from naive_student.experiments.ipc.job import Job
from naive_student.experiments.launch import supervisor
from naive_student.experiments.launch.launchers import Crew
from naive_student.experiments.planning import planner, rounds
from naive_student.experiments.planning.config import Config
from naive_student.experiments.store import fingerprints, model_card, pseudo_labels
from naive_student.experiments.store.run_dir import RoundDir, RunDir, StageRecord
from naive_student.experiments.training import resume
from naive_student.experiments.training.initial_weights import Origin
from naive_student.experiments.training.model_selection import Standings
from naive_student.hooks import saver
from naive_student.input_fns import records
from naive_student.output_folders import RunOutputs


@dataclasses.dataclass
class Runner:
    """The parent's side of a run. It opens no TensorFlow session."""

    run: RunDir
    outputs: RunOutputs
    config: Config
    data: records.Data
    guard: resume.Guard
    crew: Crew
    console: consoles.Console

    def run_rounds(self, plans: Sequence[planner.Plan], outside: Mapping[str, Origin]) -> Standings:
        """Takes the origins of the rounds that start from something other than a round."""
        self._standings = standings = Standings(rounds.Experiment())
        # Pseudo-labels are compared with the last ones, or at first with the human labels.
        self._reference = self.data.class_pixels("train").tolist(), "the training labels"
        for plan in plans:
            folder = self.run.round(plan.name)
            reason = None if folder.result("train") else standings.skips(plan)
            if reason:
                self.console.say(f"{plan.name}: skipped, as {reason}.")
                continue
            self._worked = False
            self._run_round(plan, folder, outside.get(plan.name) or self._origin_within(plan))
            best_before = standings.best
            row = standings.add(plan, folder)
            if not self._worked:
                self.console.say(f"{plan.name}: already done.")
            elif best_before and not plan.control_of:
                verdict = "promoted" if row["promoted"] else f"not better than {best_before}"
                self.console.say(f"{plan.name}: {verdict}.")
        standings.publish(self.run, self.outputs)
        return standings

    def _weights_digest(self, name: str) -> str:
        result = self.run.round(name).result("train")
        assert result is not None
        return result["digest"]

    def _origin_within(self, plan: planner.Plan) -> Optional[Origin]:
        name = self._standings.resolve(plan.round.warm_start_from)
        if name is None or name == rounds.PRETRAINED:
            return None
        return Origin(
            name, name, self.run.round(name).weights.absolute(), self._weights_digest(name)
        )

    def _run_round(self, plan: planner.Plan, folder: RoundDir, origin: Optional[Origin]) -> None:
        teachers = [str(self._standings.resolve(name)) for name in plan.round.teachers]
        taught = {
            "the teacher": " + ".join(teachers) or None,
            "the teacher's weights": " + ".join(map(self._weights_digest, teachers)) or None,
        }
        fingerprint = {
            **fingerprints.train(plan, self.data),
            **taught,
            "the starting weights": origin and origin.digest,
        }
        self.guard.check(plan, fingerprint)
        job = Job(
            "",
            str(self.run.path.absolute()),
            plan.name,
            self.config.text,
            self.config.import_paths,
            teachers,
        )

        if not self._is_intact(
            folder.result("train"), checkpoints.digest(folder.weights), folder.weights
        ):
            record = self._training_record(folder, fingerprint, origin)
            if teachers:
                self._label(plan, job, {**fingerprints.label(plan, self.data), **taught})
            if origin and origin.path is None and not checkpoints.saved_steps(folder.path):
                raise errors.InputError(
                    f"Round {plan.name} must start again, and {origin.source} has gone. Bring it "
                    f"back, or delete {folder.path}."
                )
            start = str(origin.path) if origin and origin.path else None
            self._launch(plan, job._replace(stage="train", warm_start=start), record)
        # The stage leaves this to us, as a kill before its done marker must find the checkpoints.
        if checkpoints.saved_steps(folder.path):
            saver.write_checkpoint_state(folder.path, folder.weights.name)
            checkpoints.prune(folder.path, keep=())
        checkpoints.remove_temporary_files(folder.path)
        labeled = folder.result("label")
        if teachers and labeled:
            self._reference = labeled["pixels"], f"the pseudo-labels of {plan.name}"
        self._score(plan, job)

    def _score(self, plan: planner.Plan, job: Job) -> None:
        folder = self.run.round(plan.name)
        wanted = fingerprints.score(self.data, self._weights_digest(plan.name))
        outdated = self._is_outdated(plan, folder.record("score"), wanted, "scoring again")
        digest = export.digest(folder.saved_model)
        if outdated or not self._is_intact(folder.result("score"), digest, folder.saved_model):
            self.outputs.make_way(folder.saved_model / model_card.PATH)
            self._launch(plan, job._replace(stage="score"), StageRecord(wanted))
        card = model_card.text(self.run, plan.name, rounds.Experiment().data_terms)
        self.outputs.write_text(folder.saved_model / model_card.PATH, card)

    def _is_outdated(
        self,
        plan: planner.Plan,
        record: Optional[StageRecord],
        wanted: Dict[str, Any],
        action: str,
    ) -> bool:
        changed = fingerprints.changed(record.fingerprint, wanted, plan) if record else []
        if changed:
            self.console.say(
                f"{plan.name}: {action}, because of a change in {' and '.join(changed)}."
            )
        return bool(changed)

    def _is_intact(self, result: Optional[Dict[str, Any]], digest: str, what: Path) -> bool:
        if result is not None and result["digest"] != digest:
            self.console.warn(f"{what} is damaged or missing, so it is made again.")
        return result is not None and result["digest"] == digest

    def _training_record(
        self, folder: RoundDir, fingerprint: Dict[str, Any], origin: Optional[Origin]
    ) -> StageRecord:
        old = folder.record("train")
        notes: Dict[str, Any] = {
            "warm_start_from": origin and origin.name,
            "source": origin and origin.source,
        }
        if old is None or not folder.has_trained():
            if old is None or old.fingerprint != fingerprint:
                # What is there was made for other settings, and holds no training.
                checkpoints.prune(folder.path, keep=())
                files.remove(folder.path / "history.json")
            return StageRecord(fingerprint, notes=notes)
        changes = list(old.notes.get("batch_size_changes", ()))
        was, now = old.fingerprint[fingerprints.BATCH_SIZE], fingerprint[fingerprints.BATCH_SIZE]
        if was != now:
            changes.append(
                {"step": checkpoints.saved_steps(folder.path)[-1], "from": was, "to": now}
            )
            self.console.say(
                f"{folder.path.name}: the batch size changes from {was} to {now}, on the record."
            )
        return StageRecord(fingerprint, None, old.seconds, {**notes, "batch_size_changes": changes})

    def _label(self, plan: planner.Plan, job: Job, fingerprint: Dict[str, Any]) -> None:
        folder = self.run.round(plan.name)
        record = folder.record("label")
        if record is None or self._is_outdated(plan, record, fingerprint, "labelling afresh"):
            pseudo_labels.refuse_edited(folder)
            files.remove(folder.pseudo_index)
            files.remove(folder.record_path("label"))
            files.remove(folder.pseudo_labels)
            files.remove(folder.pseudo_instances)
            files.remove(folder.pseudo_scores)
            record = StageRecord(fingerprint)
        if record.result is not None:
            if pseudo_labels.are_whole(folder, self.data, plan.method.reads_stored_scores):
                return
            pseudo_labels.refuse_edited(folder)
            self.console.warn(
                f"Some of {folder.pseudo_labels} are damaged or missing, so they are made again."
            )
        self._launch(plan, job._replace(stage="label"), dataclasses.replace(record, result=None))
        result = folder.result("label")
        assert result is not None
        teacher = " + ".join(job.teachers)
        self.console.say(f"{plan.name}: {teacher} has labelled {result['frames']} frames.")
        for warning in pseudo_labels.review(
            result["pixels"], *self._reference, self.data.class_names
        ):
            self.console.warn(warning)

    def _launch(self, plan: planner.Plan, job: Job, record: StageRecord) -> None:
        if not self._worked:
            self._standings.publish(self.run, self.outputs)
        self._worked = True
        folder = self.run.round(plan.name)
        folder.save_record(job.stage, record)
        supervisor.run(job, plan.runtime, self.crew, self.console)
