"""The main loop of `train`: checks the inputs, and then runs whatever each round still lacks.

A round is one model. Its stages, the functions in `rounds/stages.py`, each get a fresh process.
This one, the parent, opens no TensorFlow session.
"""

import contextlib
import dataclasses
from pathlib import Path
from typing import Callable, Dict, List, Optional, Sequence

from naive_student.base import errors, files, serialization
from naive_student.base.output_folders import RunOutputs
from naive_student.estimators.inference import export
from naive_student.estimators.training import checkpoints
from naive_student.experiments import fork_server
from naive_student.experiments.console import Console, counted, shell_command
from naive_student.experiments.launch import mailbox, supervisor, tf_config
from naive_student.experiments.launch.chief import RemoteCluster
from naive_student.experiments.launch.follower import Follower
from naive_student.experiments.launch.launchers import Launcher, LocalCluster
from naive_student.experiments.launch.messages import Job
from naive_student.experiments.planning import cluster, planner, rounds, runtime, unused_bindings
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds import (
    initial_weights,
    kinds,
    label_statistics,
    outside_teachers,
)
from naive_student.experiments.rounds.base import Request
from naive_student.experiments.runs import model_selection, resume, shared_rounds, summary
from naive_student.experiments.runs.links import Links
from naive_student.experiments.store import (
    changes,
    fingerprints,
    models,
    provenance,
    run_warnings,
    stage_records,
)
from naive_student.experiments.store.results import Results
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RoundDir, RunDir
from naive_student.experiments.store.stage_records import Fingerprint
from naive_student.hooks import saver


class Runner:
    """One `train` command's work."""

    IN_THIS_PROCESS = False

    def __init__(
        self,
        run: RunDir,
        inputs: Inputs,
        console: Console,
        workers: int = 1,
        previous_run: Optional[Path] = None,
        recipe: Optional[Config] = None,
        rerun: Sequence[str] = (),
    ) -> None:
        """Checks the settings. A sweep passes its `recipe` for a run that has none yet."""
        self.run, self.inputs, self.console = run, inputs, console
        self._workers, self._previous_run, self._rerun = workers, previous_run, rerun
        self._command = ["naive-student", "train", *inputs.as_words()]
        self.config = inputs.load_config(run.stored_config() or recipe, console.warn)
        planner.all_plans()  # A mistake in the settings need not wait for the data.
        warnings = []
        # A sweep reports these itself, as a binding that one trial leaves unused may serve another.
        if recipe is None and not (run.path.parent / SWEEP_MARKER).exists():
            unused = unused_bindings.reasons(self.config, in_sweep=False)
            warnings += unused_bindings.warnings(self.config, unused)
        for warning in filter(None, [*warnings, runtime.unused_gpu_warning()]):
            console.warn(warning)
        options = cluster.Cluster()
        self._cluster = tf_config.from_environment(options.mode, workers, console)
        run.check_usable(inputs.data_paths())
        self.launcher = Launcher()
        if self._cluster:
            self.launcher = RemoteCluster(self._cluster, run, options, console)
        elif workers > 1:
            self.launcher = LocalCluster(workers, options, console)

    def check(self, is_dry_run: bool) -> None:
        """Reads the data, and checks it, the weights, and that the run can go on with them."""
        run, config, launcher, console = self.run, self.config, self.launcher, self.console
        rerun = resume.with_dependents(run, planner.all_plans(), self._rerun)
        teachers = outside_teachers.find(planner.all_plans(), run)
        request = Request(
            *(self.inputs, config, run, launcher.mode, launcher.workers, self._previous_run),
            is_dry_run=is_dry_run,
            teachers=teachers,
            in_this_process=self.IN_THIS_PROCESS,
            rerun=rerun,
        )
        self.workload = workload = kinds.of_config(config).prepare(request, console)
        self._changed = workload.changed_inputs(run, config) if request.has_trained() else []
        changes.check(run.path, self._changed, config.accepts_changes, console.warn)
        self.plans = planner.all_plans(workload.facts())
        weights = initial_weights.check(self.plans, workload, request, console)
        self._links = Links(run, weights, teachers)
        self._resume_check = resume.ResumeCheck(
            run, self.plans, workload, self._links, self._command
        )
        self._revision = self._resume_check.check_run(rerun)
        for warning in self._revision.warnings:
            console.warn(warning)

    def show_plan(self, with_times: bool = False) -> Dict[str, float]:
        """Prints the plan after `check`. `with_times` opens sessions, and returns each round's."""
        revised = [*self._revision.redone, *self._revision.longer]
        scored = [plan.name for plan in self.plans if self.run.round(plan.name).score_result()]
        done = [name for name in scored if name not in revised]
        pending = [plan for plan in self.plans if plan.name not in done]
        if with_times and pending:
            self.console.say("Timing each round's first steps...", "dim")
            runtime.keep_freed_memory()
            pending[0].runtime.size_thread_pools()
        seconds = self.workload.estimate_seconds(pending) if with_times else {}
        devices = max(map(self.workload.devices, self.plans), key=len)
        device = ", ".join(devices) if len(devices) > 1 else self.plans[0].runtime.device()
        launcher, console = self.launcher, self.console
        console.say(f"Cluster: {launcher.describe()}" if launcher.mode else f"Device: {device}")
        summary.show_plan(self.plans, done, self.workload, seconds, console)
        return seconds

    def train(self, report: Callable[[RunDir], str]) -> None:
        """Runs or resumes every round. `report` gives the text of the run's report.html."""
        run, launcher, console = self.run, self.launcher, self.console
        with contextlib.ExitStack() as stack:
            stack.enter_context(fork_server.running())  # It starts while the data is read.
            if self._cluster and self._cluster.node != self._cluster.chief:
                with mailbox.cache_in_run_dir(run):
                    return Follower(self._cluster, run, cluster.Cluster(), console).run()
            # A new run's folder is made only once its inputs have proved good. Other nodes, though,
            # must hear of bad ones there.
            if self._cluster or run.marker.exists():
                launcher.lock = stack.enter_context(run.locked())
            if isinstance(launcher, RemoteCluster):
                stack.enter_context(mailbox.cache_in_run_dir(run))
                stack.enter_context(launcher.connected())
            self.check(is_dry_run=False)
            if launcher.lock is None:
                launcher.lock = stack.enter_context(run.locked())
                self._resume_check.check_run(self._revision.redone)  # Another may have come first.
            self.show_plan()
            self._store_inputs(report)
            try:
                launcher.wait_for_nodes()
                results = self._run_rounds()
            except (errors.Interrupted, KeyboardInterrupt) as error:
                cause = error.text if isinstance(error, errors.Interrupted) else "Interrupted."
                command = shell_command(self._resume_command())
                without = ", without --rerun" if self._rerun else ""
                raise errors.Interrupted(
                    f"{cause} To resume, run the same command{without}:\n  {command}"
                ) from None
        return summary.show_results(run, self.plans, self.workload, results, self.inputs, console)

    def _resume_command(self) -> List[str]:
        workers = [f"--workers={self._workers}"] if self._workers > 1 else []
        return [*self._command, f"--run_dir={self.run.path}", *workers]

    def _store_inputs(self, report: Callable[[RunDir], str]) -> None:
        """Makes way for the rounds that are redone, and writes all that the stages read."""
        run = self.run
        self._outputs, self._report = RunOutputs(run.path, self.console.warn), report
        resume.move_to_kept(run, self._revision.redone, self.console)
        run.write_marker(self.config, self.inputs.absolute_data_words())
        self._outputs.write_text(run.config, self.config.text)
        self.workload.store(run, self._changed)
        self._links.copy_outside_teachers()
        command = [*self._resume_command(), *(f"--rerun={name}" for name in self._rerun)]
        command += [f"--previous_run={self._previous_run}"] if self._previous_run else []
        provenance.add_start(run, self.config, command, [plan.name for plan in self.plans])
        run_warnings.begin(run, self.console.warnings, self._revision.redone)

    def _run_rounds(self) -> Results:
        self._selection = selection = model_selection.ModelSelection(rounds.Experiment())
        self._last_student: Optional[RoundDir] = None
        for plan in self.plans:
            folder = self.run.round(plan.name)
            skip_reason = None if folder.train_result() else selection.skip_reason(plan)
            if skip_reason:
                self.console.say(f"{plan.name}: skipped, as {skip_reason}.")
                continue
            self._has_launched = False
            fingerprint = {
                **self.workload.fingerprint(stage_records.TRAIN, plan),
                **self._links.of_training(plan, selection),
            }
            self._resume_check.check_links(plan, fingerprint)
            shared = shared_rounds.taken_over(self.run, plan, fingerprint, self.console)
            with contextlib.nullcontext() if self._rerun else shared:
                self._run_round(plan, fingerprint)
            previous_best, result = selection.best, selection.add(plan, folder)
            if not self._has_launched:
                self.console.say(f"{plan.name}: already done.")
            else:
                for line in model_selection.describe(result, plan, previous_best):
                    self.console.say(f"{plan.name}: {line}.")
        self._publish()
        return selection.results()

    def _run_round(self, plan: Plan, fingerprint: Fingerprint) -> None:
        folder = self.run.round(plan.name)
        weights = self._links.initial_weights(plan, self._selection)
        if plan.name in self._revision.longer:
            resume.reopen(folder)
        trained = folder.train_result()
        recorded = trained.digest if trained else None
        if not self._is_intact(recorded, checkpoints.digest(folder.weights), folder.weights):
            record = resume.for_training(folder, fingerprint, weights, self.console)
            if plan.has_label_stage:
                self._label(plan)
            if weights and weights.path is None and not checkpoints.saved_steps(folder.path):
                raise errors.InputError(
                    f"Round {plan.name} must start again, and {weights.source} has gone. Bring it "
                    f"back, or delete {folder.path}."
                )
            self._launch(plan, record, weights.path if weights else None)
        # The stage leaves this to us, as a kill before its done marker must find the checkpoints.
        if checkpoints.saved_steps(folder.path):
            saver.write_checkpoint_state(folder.path, folder.weights.name)
            checkpoints.prune(folder.path, keep=())
        checkpoints.remove(folder.frozen_weights)
        checkpoints.remove_temporary_files(folder.path)
        if plan.has_label_stage and folder.label_result():
            self._last_student = folder
        if self.workload.EXPORTS_FIRST:
            self._export(plan)
        if plan.fold_models or folder.fold_model_digests():  # Unwanted ones must stop counting.
            inputs = self._fingerprint_with_weights(stage_records.CROSS_VALIDATION, plan)
            fold_record = resume.for_fold_models(folder, plan, inputs, weights)
            if fold_record:
                self._launch(plan, fold_record, weights.path if weights else None)
        self._score(plan)

    def _label(self, plan: Plan) -> None:
        folder, nouns = self.run.round(plan.name), self.workload.NOUNS
        fingerprint = {
            **self.workload.fingerprint(stage_records.LABEL, plan),
            **self._links.of_teachers(plan, self._selection),
        }
        record = folder.read_record(stage_records.LabelRecord)
        if record is None or self._is_outdated(plan, record, fingerprint, "labelling afresh"):
            self.workload.remove_labels(folder)
            record = stage_records.LabelRecord(fingerprint)
        if record.result is not None:
            if self.workload.labels_are_intact(plan, folder):
                return
            self.console.warn(
                f"Some of {folder.pseudo_labels} are damaged or missing, so they are made again."
            )
        self._launch(plan, dataclasses.replace(record, result=None))
        result = folder.label_result()
        assert result is not None
        teacher = fingerprint[fingerprints.TEACHER]
        kept = f" {result.kept} are kept." if result.kept != result.frames else ""
        labelled = counted(result.frames, nouns.example)
        self.console.say(f"{plan.name}: {teacher} has labelled {labelled}.{kept}")
        reference, counts = "the training labels", self.workload.human_label_counts(plan)
        previous = self._last_student and self._last_student.label_result()
        if self._last_student and previous:
            reference, counts = f"the pseudo-labels of {self._last_student.name}", previous.pixels
        for warning in label_statistics.warnings(plan, result, reference, counts, nouns):
            self.console.warn(warning)
        run_warnings.add(self.run, plan.name, stage_records.LABEL, self.console.warnings)

    def _fingerprint_with_weights(self, stage: str, plan: Plan) -> Fingerprint:
        """Returns that of a stage which follows the training."""
        fingerprint = self.workload.fingerprint(stage, plan)
        return {**fingerprint, fingerprints.WEIGHTS: self._links.weights_digest(plan.name)}

    def _is_exported(self, plan: Plan) -> bool:
        """Whether a round's export is that of its present weights."""
        folder = self.run.round(plan.name)
        record = folder.read_record(stage_records.ExportRecord)
        if record is None:
            return self._is_scored(plan)
        if not (record.result and folder.train_result()):
            return False
        return record.fingerprint == self._fingerprint_with_weights(stage_records.EXPORT, plan)

    def _export(self, plan: Plan) -> None:
        """Makes the model usable, ahead of its scores."""
        folder = self.run.round(plan.name)
        if self._is_exported(plan) and self._has_intact_export(folder):
            return
        self._outputs.make_way(folder.saved_model / models.MODEL_CARD)
        fingerprint = self._fingerprint_with_weights(stage_records.EXPORT, plan)
        self._launch(plan, stage_records.ExportRecord(fingerprint))
        self._write_model_card(folder)
        self._publish()
        if not (plan.control_of or self.IN_THIS_PROCESS):
            flags = shell_command(["predict", f"--model={self.run.path}", f"--round={plan.name}"])
            self.console.say(f"{plan.name}: the model is ready, as in `{flags}`.")

    def _has_intact_export(self, folder: RoundDir) -> bool:
        path = folder.saved_model
        return self._is_intact(folder.export_digest(), export.digest(path), path)

    def _write_model_card(self, folder: RoundDir) -> None:
        if (folder.saved_model / export.GRAPH_FILE).exists():
            card = self.workload.model_card(self.run, folder.name)
            self._outputs.write_text(folder.saved_model / models.MODEL_CARD, card)

    def _score_fingerprint(self, plan: Plan) -> Fingerprint:
        fingerprint = self._fingerprint_with_weights(stage_records.SCORE, plan)
        digests = self.run.round(plan.name).fold_model_digests()
        if digests:
            fingerprint[fingerprints.FOLD_MODEL_WEIGHTS] = files.digest_of(digests)
        return fingerprint

    def _is_scored(self, plan: Plan) -> bool:
        """Whether a round's scores are those of its present weights, on the present data."""
        folder = self.run.round(plan.name)
        record = folder.read_record(stage_records.ScoreRecord)
        if not (record and record.result and folder.train_result()):
            return False
        new = self._score_fingerprint(plan)
        return not fingerprints.changed_keys(record.fingerprint, new, plan)

    def _score(self, plan: Plan) -> None:
        folder, fingerprint = self.run.round(plan.name), self._score_fingerprint(plan)
        record = folder.read_record(stage_records.ScoreRecord)
        folds = range(len(folder.fold_model_digests()))
        if (
            record is None
            or self._is_outdated(plan, record, fingerprint, "scoring again")
            or record.result is None
            or record.result.digest != folder.export_digest()
            or not (self.workload.EXPORTS_FIRST or self._has_intact_export(folder))
            or not all(folder.fold_model(fold).saved_model.exists() for fold in folds)
        ):
            if not self.workload.EXPORTS_FIRST:
                self._outputs.make_way(folder.saved_model / models.MODEL_CARD)
            self._launch(plan, stage_records.ScoreRecord(fingerprint))
        self._write_model_card(folder)

    def _launch(
        self, plan: Plan, record: stage_records.StageRecord, warm_start: Optional[Path] = None
    ) -> None:
        """Calls the record's stage in a fresh process: for a TrainRecord, `fit`."""
        if not self.config.accepts_changes:
            changes.check(self.run.path, self.workload.edited_files())
        if not self._has_launched:
            self._publish()
        self._has_launched = True
        self.run.round(plan.name).write_record(record)
        job = Job(
            stage=record.STAGE,
            run_dir=self.run.path.absolute(),
            round=plan.name,
            config=Config(self.config.text, self.config.import_paths, script=self.config.script),
            teachers=[teacher.name for teacher in self._links.teachers(plan, self._selection)],
            warm_start=warm_start,
            sample_paths=self.workload.sample_paths(),
            is_shared=self.workload.is_shared(record.STAGE, plan),
        )
        self.console.warnings.clear()
        try:
            cpu_seconds = record.cpu_seconds + self._run_job(job, plan)
        finally:
            run_warnings.add(self.run, plan.name, record.STAGE, self.console.warnings)
        # The chief has counted only its own process.
        done = self.run.round(plan.name).read_record(type(record))
        assert done is not None
        self.run.round(plan.name).write_record(dataclasses.replace(done, cpu_seconds=cpu_seconds))

    def _run_job(self, job: Job, plan: Plan) -> float:
        return supervisor.run(job, plan.runtime, self.launcher, self.console)

    def _publish(self) -> None:
        """Updates export/ and results.json. A version's number is its round's place in the list."""
        selection = model_selection.ModelSelection(rounds.Experiment())
        for plan in self.plans:  # Later ones may be finished while an earlier one is trained again.
            is_scored = self._is_scored(plan)
            if is_scored or self._is_exported(plan):
                selection.add(plan, self.run.round(plan.name), is_scored)
        if not selection.best:
            return
        skipped = self._selection.skipped_rounds()
        results = dataclasses.replace(selection.results(), skipped_rounds=skipped)
        version = list(rounds.Experiment().rounds).index(results.exported_round) + 1
        target = self.run.export / str(version)
        saved_model = self.run.round(results.exported_round).saved_model
        if saved_model.exists():  # A user's own model may have no PREDICT mode.
            self._outputs.copy_folder(saved_model, target)
        for other in self.run.export.glob("*"):
            if other != target and other.name.isdigit():
                self._outputs.remove(other)
        serialization.write(self.run.results, results)
        self._outputs.write_text(self.run.report, self._report(self.run))

    def _is_outdated(
        self, plan: Plan, record: stage_records.StageRecord, fingerprint: Fingerprint, action: str
    ) -> bool:
        """Says so if the record has another fingerprint, with the `action` that follows."""
        changed = fingerprints.changed_keys(record.fingerprint, fingerprint, plan)
        if changed:
            causes = " and ".join(map(fingerprints.describe, changed))
            self.console.say(f"{plan.name}: {action}, because of a change in {causes}.")
        return bool(changed)

    def _is_intact(self, recorded: Optional[str], digest: str, path: Path) -> bool:
        """Whether a stage is done, and what it wrote to `path` still has the `recorded` digest."""
        if recorded not in (None, digest):
            self.console.warn(f"{path} is damaged or missing, so it is made again.")
        return recorded == digest
