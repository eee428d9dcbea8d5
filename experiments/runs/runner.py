"""The main loop of `train`: checks the inputs, and then runs whatever each round still lacks.

A round is one model. Its stages, `label`, `fit`, `cross_validate` and `score` in `rounds/`,
each get a fresh process. This one, the parent, opens no TensorFlow session.
"""

import contextlib
import dataclasses
from pathlib import Path
from typing import Callable, Dict, Optional, Union

from naive_student.base import errors, files, serialization
from naive_student.base.output_folders import RunOutputs
from naive_student.estimators.inference import export
from naive_student.estimators.training import checkpoints
from naive_student.experiments import fork_server
from naive_student.experiments.console import Console, shell_command
from naive_student.experiments.launch import mailbox, supervisor, tf_config
from naive_student.experiments.launch.chief import RemoteCluster
from naive_student.experiments.launch.follower import Follower
from naive_student.experiments.launch.launchers import Launcher, LocalCluster
from naive_student.experiments.launch.messages import Job
from naive_student.experiments.planning import cluster, planner, rounds, runtime, unused_bindings
from naive_student.experiments.planning.config import Config
from naive_student.experiments.planning.inputs import Inputs
from naive_student.experiments.planning.planner import Plan
from naive_student.experiments.rounds import initial_weights, kinds
from naive_student.experiments.rounds.base import Request
from naive_student.experiments.runs import model_selection, resume, summary
from naive_student.experiments.store import changes, fingerprints, models, stage_records
from naive_student.experiments.store.results import Results
from naive_student.experiments.store.run_dir import SWEEP_MARKER, RoundDir, RunDir
from naive_student.experiments.store.stage_records import Fingerprint, ScoreResult, TrainResult
from naive_student.hooks import saver


class Runner:
    """One `train` command's work."""

    def __init__(
        self,
        run: RunDir,
        inputs: Inputs,
        console: Console,
        workers: int = 1,
        previous_run: Optional[Path] = None,
        recipe: Optional[Config] = None,
    ) -> None:
        """Checks the settings. A sweep passes its `recipe` for a run that has none yet."""
        self.run, self.inputs, self.console = run, inputs, console
        self._workers, self._previous_run = workers, previous_run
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
        mode, workers = launcher.mode, launcher.workers
        request = Request(self.inputs, config, run, mode, workers, self._previous_run, is_dry_run)
        self.workload = workload = kinds.of_config(config).prepare(request, console)
        self._changed = workload.changed_inputs(run, config) if run.has_trained() else []
        changes.check(run.path, self._changed, config.accepts_changes, console.warn)
        self.plans = planner.all_plans(workload.facts())
        self._external_weights = initial_weights.check(
            self.plans, workload, run, console, download=not is_dry_run
        )
        self._resume_check = resume.ResumeCheck(run, self.plans, workload, self._command)
        self._resume_check.check_run(self._external_weights, workload.unknown_keys())

    def show_plan(self, with_times: bool = False) -> Dict[str, float]:
        """Prints the plan after `check`. `with_times` opens sessions, and returns each round's."""
        pending = [plan for plan in self.plans if not self.run.round(plan.name).score_result()]
        if with_times and pending:
            self.console.say("Timing each round's first steps...", "dim")
            runtime.keep_freed_memory()
            pending[0].runtime.size_thread_pools()
        seconds = self.workload.estimate_seconds(pending) if with_times else {}
        devices = max(map(self.workload.devices, self.plans), key=len)
        device = ", ".join(devices) if len(devices) > 1 else self.plans[0].runtime.device()
        launcher, console = self.launcher, self.console
        console.say(f"Cluster: {launcher.describe()}" if launcher.mode else f"Device: {device}")
        summary.show_plan(self.run, self.plans, self.workload, seconds, console)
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
                self._resume_check.check_run(self._external_weights)  # Another may have come first.
            self.show_plan()
            run.write_marker(self.config, self.inputs.absolute_data_words())
            self._outputs, self._report = RunOutputs(run.path, console.warn), report
            self._outputs.write_text(run.config, self.config.text)
            self.workload.store(run, self._changed)
            try:
                launcher.wait_for_nodes()
                results = self._run_rounds()
            except (errors.Interrupted, KeyboardInterrupt) as error:
                cause = error.text if isinstance(error, errors.Interrupted) else "Interrupted."
                workers = [f"--workers={self._workers}"] if self._workers > 1 else []
                command = shell_command([*self._command, f"--run_dir={run.path}", *workers])
                raise errors.Interrupted(
                    f"{cause} To resume, run the same command:\n  {command}"
                ) from None
        return summary.show_results(run, self.plans, self.workload, results, self.inputs, console)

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
            weights = self._external_weights.get(plan.name) or self._weights_from_round(plan)
            self._run_round(plan, weights)
            previous_best, result = selection.best, selection.add(plan, folder)
            if not self._has_launched:
                self.console.say(f"{plan.name}: already done.")
            else:
                for line in model_selection.describe(result, plan, previous_best):
                    self.console.say(f"{plan.name}: {line}.")
        self._publish()
        return selection.results()

    def _run_round(self, plan: Plan, weights: Optional[initial_weights.InitialWeights]) -> None:
        folder = self.run.round(plan.name)
        teachers = [self._selection.resolve(name) for name in plan.round.teachers]
        join = fingerprints.TEACHER_SEPARATOR.join
        of_teachers = {
            fingerprints.TEACHER: join(teachers) or None,
            fingerprints.TEACHER_WEIGHTS: join(map(self._weights_digest, teachers)) or None,
        }
        fingerprint = {
            **self.workload.fingerprint(stage_records.TRAIN, plan),
            **of_teachers,
            fingerprints.INITIAL_WEIGHTS: weights and weights.digest,
        }
        self._resume_check.check_round(plan, fingerprint)

        if not self._is_intact(
            folder.train_result(), checkpoints.digest(folder.weights), folder.weights
        ):
            record = resume.for_training(folder, fingerprint, weights, self.console)
            if teachers and self.workload.HAS_LABEL_STAGE:
                self._label(
                    plan, {**self.workload.fingerprint(stage_records.LABEL, plan), **of_teachers}
                )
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
        if teachers and folder.label_result():
            self._last_student = folder
        if plan.fold_models:
            inputs = {
                **self.workload.fingerprint(stage_records.CROSS_VALIDATION, plan),
                fingerprints.WEIGHTS: self._weights_digest(plan.name),
            }
            fold_record = resume.for_fold_models(folder, plan, inputs, weights)
            if fold_record:
                self._launch(plan, fold_record, weights.path if weights else None)
        self._score(plan)

    def _label(self, plan: Plan, fingerprint: Fingerprint) -> None:
        folder = self.run.round(plan.name)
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
        self.console.say(f"{plan.name}: {teacher} has labelled {result.frames} frames.")
        for warning in self.workload.label_warnings(folder, self._last_student):
            self.console.warn(warning)

    def _score(self, plan: Plan) -> None:
        folder = self.run.round(plan.name)
        fingerprint = self.workload.fingerprint(stage_records.SCORE, plan)
        fingerprint[fingerprints.WEIGHTS] = self._weights_digest(plan.name)
        digests = folder.fold_model_digests() if plan.fold_models else []
        if digests:
            fingerprint[fingerprints.FOLD_MODEL_WEIGHTS] = files.digest_of(digests)
        record = folder.read_record(stage_records.ScoreRecord)
        card = folder.saved_model / models.MODEL_CARD
        if (
            record is None
            or self._is_outdated(plan, record, fingerprint, "scoring again")
            or not self._is_intact(
                record.result, export.digest(folder.saved_model), folder.saved_model
            )
            or not all(folder.fold_model(fold).saved_model.exists() for fold in range(len(digests)))
        ):
            self._outputs.make_way(card)
            self._launch(plan, stage_records.ScoreRecord(fingerprint))
        if (folder.saved_model / export.GRAPH_FILE).exists():
            self._outputs.write_text(card, self.workload.model_card(self.run, plan.name))

    def _launch(
        self, plan: Plan, record: stage_records.StageRecord, warm_start: Optional[Path] = None
    ) -> None:
        """Calls the record's stage in a fresh process: for a TrainRecord, `fit`."""
        if not self.config.accepts_changes:
            changes.check(self.run.path, self.workload.edited_files())
        if not self._has_launched and self._selection.best:
            self._publish()
        self._has_launched = True
        self.run.round(plan.name).write_record(record)
        job = Job(
            stage=record.STAGE,
            run_dir=self.run.path.absolute(),
            round=plan.name,
            config=Config(self.config.text, self.config.import_paths, script=self.config.script),
            teachers=[self._selection.resolve(name) for name in plan.round.teachers],
            warm_start=warm_start,
            sample_paths=self.workload.sample_paths(),
            is_shared=self.workload.is_shared(record.STAGE, plan),
        )
        cpu_seconds = record.cpu_seconds + supervisor.run(
            job, plan.runtime, self.launcher, self.console
        )
        # The chief has counted only its own process.
        done = self.run.round(plan.name).read_record(type(record))
        assert done is not None
        self.run.round(plan.name).write_record(dataclasses.replace(done, cpu_seconds=cpu_seconds))

    def _publish(self) -> None:
        """Updates export/ and results.json. A version's number is its round's place in the list."""
        results = self._selection.results()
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

    def _weights_digest(self, round_name: str) -> str:
        result = self.run.round(round_name).train_result()
        assert result is not None
        return result.digest

    def _weights_from_round(self, plan: Plan) -> Optional[initial_weights.InitialWeights]:
        name = plan.round.warm_start_from
        if name is None or name == rounds.PRETRAINED:
            return None
        name = self._selection.resolve(name)
        prefix = self.run.round(name).weights.absolute()
        return initial_weights.InitialWeights(name, name, prefix, self._weights_digest(name))

    def _is_outdated(
        self, plan: Plan, record: stage_records.StageRecord, fingerprint: Fingerprint, action: str
    ) -> bool:
        """Says so if the record has another fingerprint, with the `action` that follows."""
        changed = fingerprints.changed_keys(record.fingerprint, fingerprint, plan)
        if changed:
            causes = " and ".join(map(fingerprints.describe, changed))
            self.console.say(f"{plan.name}: {action}, because of a change in {causes}.")
        return bool(changed)

    def _is_intact(
        self, result: Union[TrainResult, ScoreResult, None], digest: str, path: Path
    ) -> bool:
        """Whether a stage is done, and what it wrote to `path` still has its digest."""
        if result is not None and result.digest != digest:
            self.console.warn(f"{path} is damaged or missing, so it is made again.")
        return result is not None and result.digest == digest
