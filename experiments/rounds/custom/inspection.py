"""Checks a user's own Estimator before any training, by building each round's graphs.

It covers each mode, the folds and the workers, and notes what the code is now.
"""

import contextlib
import dataclasses
import hashlib
import os
import sys
import tempfile
from inspect import unwrap
from pathlib import Path
from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence, Tuple

import gin
import numpy as np

from naive_student.base import errors, serialization
from naive_student.base.compat import tf
from naive_student.estimators import tf_internals
from naive_student.estimators.custom import exports, functions, train_spec, user_code
from naive_student.estimators.custom.functions import Functions
from naive_student.estimators.custom.mixing import Mixer
from naive_student.estimators.custom.whole_batch import CannotShare
from naive_student.estimators.distribution import parameter_servers
from naive_student.estimators.training import checkpoints, graph_queries, train_op, warm_start
from naive_student.estimators.training.optimizers import Optimizer
from naive_student.experiments import fork_server
from naive_student.experiments.console import Reporter
from naive_student.experiments.planning import (
    cluster,
    code_digests,
    gin_internals,
    planner,
    rounds,
    workload_options,
)
from naive_student.experiments.planning.config import Config
from naive_student.experiments.rounds.custom import labeling
from naive_student.experiments.rounds.custom.round_code import VAL, RoundCode
from naive_student.experiments.store.workload_record import RoundFacts, WorkloadRecord
from naive_student.hooks import image_summaries

_TRAIN, _EVAL = tf.estimator.ModeKeys.TRAIN, tf.estimator.ModeKeys.EVAL
_BATCHES_OF_AN_ENDLESS_INPUT = 100  # EvalSpec's default.

_ASYNC = "ps_async.gin runs any model_fn."

_LOG_LINES_SHOWN = 5


class GraphChecks:
    """Raises InputError, with the user's file and line, for whatever would fail later.

    Attributes:
      warnings: About what will run, but perhaps not as intended.
      uses_helper: Whether the TRAIN graph calls `build_train_op`.
    """

    def __init__(self, code: RoundCode, scratch: Path) -> None:
        """`scratch` is an empty folder, which stands in for the `model_dir`."""
        self.warnings: List[str] = []
        self.uses_helper = False
        self._code, self._functions = code, code.functions
        self._config = tf.estimator.RunConfig(str(scratch), code.plan.seed)
        self._place = user_code.definition_of(code.functions.model_fn)
        self._model_shapes: Dict[str, Tuple[int, ...]] = {}
        self._stored: Dict[str, Tuple[int, ...]] = {}  # The shapes of TRAIN's variables.
        self._stuck_updates: Dict[str, tf.Operation] = {}  # By the variable that each would move.
        self._parameters = 0

    def run(self, must_export: bool) -> RoundFacts:
        """Checks all modes. Unless `must_export`, a model without a PREDICT mode gets a warning."""
        options = self._code.options
        student = None
        if self._code.plan.has_label_stage:
            student = labeling.inspect(self._code, Path(self._config.model_dir))
        self._check_train(self._code.mixer(student))
        if self._functions.params["folds"] > 1:
            check_folds(self._code, self._config)
        eval_steps = {split: self._check_eval(split) for split in self._code.input_fns}
        try:
            self._check_predict()
            has_export = True
        except errors.InputError as error:
            if must_export or options.serving_input_receiver_fn:
                raise
            has_export = False
            self.warnings.append(
                "There will be no export. Without Workload.serving_input_receiver_fn, PREDICT gets "
                f"features like the evaluation's and no labels, which fails: {error.text}"
            )
        shapes = {name: list(shape) for name, shape in self._model_shapes.items()}
        return RoundFacts(
            shapes,
            self._parameters,
            options.metric,
            options.higher_is_better,
            eval_steps,
            has_export,
            student=student,
        )

    def export_stand_in(self, folder: Path) -> None:
        """Exports the untrained model, so that a student's graph can be built."""
        prefix = Path(self._config.model_dir) / "untrained"
        with self._code.new_graph():
            scaffold = self._code.exporter.predict_spec(self._config).scaffold.finalize()
            with self._session() as session:
                session.run(scaffold.init_op, scaffold.init_feed_dict)
                scaffold.saver.save(session, str(prefix), write_meta_graph=False, write_state=False)
        with user_code.explained("exporting", self._functions.model_fn):
            self._code.exporter.write(folder, prefix, self._code.plan.session_config())

    def _session(self) -> tf.Session:
        config = self._code.plan.session_config()
        config.device_count["GPU"] = 0
        return tf.Session(config=config)

    def _batch(
        self, of_split: Functions, input_fn: Callable, mode: str, mixer: Optional[Mixer] = None
    ) -> Tuple[Any, Any, Optional[int]]:
        """Returns features and labels, and the number of batches if that is known, or ENDLESS."""
        result = of_split.call_input_fn(input_fn, mode, self._config)
        with user_code.explained("building the input", input_fn):
            batches = mixer(result, 0, 0) if mixer else result
            features, labels = functions.features_and_labels(batches)
        if not functions.is_dataset(result):
            sources = graph_queries.ancestors(graph_queries.tensors_in([features, labels]))
            may_end = any(
                "Iterator" in op.type or "Dequeue" in op.type or op.type in graph_queries.PYTHON_OPS
                for op in sources
            )
            return features, labels, None if may_end else functions.ENDLESS
        with self._session() as session, contextlib.suppress(tf.errors.OpError):
            count = int(session.run(tf.data.experimental.cardinality(result)))
            return features, labels, count if count >= functions.ENDLESS else None
        return features, labels, None

    def _check_train(self, mixer: Optional[Mixer]) -> None:
        input_fn, steps = self._code.train_input_fn, self._code.plan.steps
        with self._code.new_graph() as graph, train_op.recording() as built:
            features, labels, count = self._batch(self._functions, input_fn, _TRAIN, mixer)
            share = steps // self._functions.params["workers"]
            if count is not None and count != functions.ENDLESS and count < share:
                raise errors.InputError(
                    f"{user_code.definition_of(input_fn)}: the training input ends after {count} "
                    f"batches, and Round.steps is {steps}. End it with .repeat()."
                )
            spec = self._functions.call_model_fn(features, labels, _TRAIN, self._config)
            if not graph_queries.global_step_writes(graph.get_operations()):
                raise errors.InputError(
                    f"{self._place}: the train_op never increments the global step. Pass "
                    "global_step=tf.train.get_global_step() to `minimize`, or set a Keras "
                    "optimizer's `iterations` to that."
                )
            self.uses_helper = bool(built)
            self._stored = dict(map(tf_internals.stored_name_and_shape, tf.global_variables()))
            step_ops = graph_queries.ancestors([spec.train_op, spec.loss])
            step_ops |= graph_queries.ancestors(train_spec.forgotten_updates(step_ops))
            for op in train_spec.idle_updates(step_ops):
                self._stuck_updates[graph_queries.variable_of(op)] = op
            # Not those of a Keras model that `model_to_estimator` has copied.
            used = [variable for variable in tf.trainable_variables() if variable.op in step_ops]
            trainable = dict(map(tf_internals.stored_name_and_shape, used))
            self._parameters = sum(int(np.prod(shape)) for shape in trainable.values())
            self._model_shapes.update(trainable)
            self._add_model_variables([spec.loss])
            if warm_start.ANY_SHAPE in self._model_shapes.values():
                # Boosted trees note in such flags that their buckets and their bias are settled.
                flags = [one for one in tf.global_variables() if one.dtype.base_dtype == tf.bool]
                self._model_shapes.update(map(tf_internals.stored_name_and_shape, flags))
        hooks = [*spec.training_hooks, *spec.training_chief_hooks]
        if any(isinstance(hook, tf.train.CheckpointSaverHook) for hook in hooks):
            self.warnings.append(
                f"{self._place}: its CheckpointSaverHook is left out, as the round saves by "
                "`checkpoints.every`."
            )

    def _check_eval(self, split: str) -> Optional[int]:
        """Returns the most batches to evaluate, or None for all."""
        options, input_fn = self._code.options, self._code.input_fns[split]
        of_split = self._code.functions_for(split)
        with self._code.new_graph():
            features, labels, count = self._batch(of_split, input_fn, _EVAL)
            if count == 0:
                raise errors.InputError(
                    f"{user_code.definition_of(input_fn)}: the input has no batch. Check its data, "
                    "and any `drop_remainder`."
                )
            spec = of_split.call_model_fn(features, labels, _EVAL, self._config)
            self._check_restorable(spec, "EVAL")
            self._check_updated(spec)
            self._check_metrics(spec.eval_metric_ops)
            if split == VAL:
                self._add_model_variables([spec.loss, spec.predictions, spec.eval_metric_ops])
        if count == functions.ENDLESS and options.eval_steps is None:
            self.warnings.append(
                f"{user_code.definition_of(input_fn)}: this input never ends, so an evaluation "
                f"takes {_BATCHES_OF_AN_ENDLESS_INPUT} batches. Workload.eval_steps sets that."
            )
            return _BATCHES_OF_AN_ENDLESS_INPUT
        return options.eval_steps

    def _check_metrics(self, metrics: Dict[str, Any]) -> None:
        name = self._code.options.metric
        for reserved in {"loss", "global_step"}.intersection(metrics):
            raise errors.InputError(
                f"{self._place}: eval_metric_ops has '{reserved}', which the Estimator adds "
                "itself. Rename it."
            )
        if name != "loss" and name not in metrics:
            raise errors.InputError(
                f"Workload.metric is '{name}', which is not in the eval_metric_ops of "
                f"{self._place}. {errors.suggest(name, ['loss', *metrics])}"
            )
        value = tf.nest.flatten(metrics.get(name))[0]  # Of a pair, or a Keras metric as it is.
        if isinstance(value, tf.Tensor):  # noqa: SIM102
            if value.dtype == tf.string or value.shape.num_elements() not in (None, 1):
                raise errors.InputError(
                    f"Workload.metric is '{name}', which is not one number. Choose another."
                )

    def _check_predict(self) -> None:
        with self._code.new_graph():
            spec = self._code.exporter.predict_spec(self._config)
            self._check_restorable(spec, "PREDICT")
            outputs = exports.served_tensors(spec)
            self._add_model_variables(outputs)
            served_ops = graph_queries.ancestors(graph_queries.tensors_in(outputs))
            for op in (op for op in served_ops if op.type in graph_queries.PYTHON_OPS):
                raise errors.InputError(
                    f"{user_code.last_line_in(op.traceback) or self._place}: the predictions need "
                    "a py_func, which a SavedModel cannot hold. Use TensorFlow's ops in PREDICT."
                )

    def _check_restorable(self, spec: tf.estimator.EstimatorSpec, mode: str) -> None:
        if spec.scaffold.saver:  # It may restore by other names.
            return
        for variable in tf.global_variables():
            name, shape = tf_internals.stored_name_and_shape(variable)
            if self._stored.get(name) != shape:
                raise errors.InputError(
                    f"{user_code.last_line_in(variable.op.traceback) or self._place}: {mode} has "
                    f"the variable {name} {list(shape)}, and TRAIN has none like it. Build the "
                    "same layers in each mode, and give them names."
                )

    def _check_updated(self, spec: tf.estimator.EstimatorSpec) -> None:
        read = graph_queries.ancestors([spec.loss], with_control_inputs=False)
        for name in sorted({op.name for op in read}.intersection(self._stuck_updates)):
            place = user_code.last_line_in(self._stuck_updates[name].traceback) or self._place
            raise errors.InputError(
                f"{place}: evaluation reads {name}, and its update lies within a tf.cond or a "
                "loop, where the train_op cannot reach it. Make the result of that branch or loop "
                "depend on the update, with tf.control_dependencies."
            )

    def _add_model_variables(self, outputs: Any) -> None:
        """Notes the variables that some outputs read. An optimizer's are never among them."""
        read = graph_queries.ancestors(graph_queries.tensors_in(outputs), with_control_inputs=False)
        for variable in tf.global_variables():
            name, shape = tf_internals.stored_name_and_shape(variable)
            if variable.op in read and name in self._stored and name != checkpoints.GLOBAL_STEP:
                self._model_shapes[name] = shape
        handles = {op for op in read if any(output.dtype == tf.resource for output in op.outputs)}
        for saveable in tf.get_collection(tf.GraphKeys.SAVEABLE_OBJECTS):  # Trees, or a table.
            sources = graph_queries.ancestors(part.tensor for part in saveable.specs)
            if any(not op.type.startswith("Iterator") for op in sources & handles):
                self._model_shapes.update(
                    {one.name: warm_start.ANY_SHAPE for one in saveable.specs}
                )


def check_folds(code: RoundCode, config: tf.estimator.RunConfig) -> None:
    """Raises InputError unless training looks `params['fold']` up, and then does something else."""
    first, last = (
        Functions(code.functions.model_fn, {**code.functions.params, "fold": fold})
        for fold in (0, code.functions.params["folds"] - 1)
    )
    contents = [_graph_contents(code, one, config) for one in (first, last)]
    if "fold" not in first.keys_read or contents[0] == contents[1]:
        raise errors.InputError(
            f"{user_code.definition_of(code.train_input_fn)}: training does not depend on "
            "params['fold'], so every fold would learn from the same data. Leave that fold's "
            "examples out here, and give them in eval_input_fn. Or else remove sweep.folds and "
            "dataset.folds."
        )


def _graph_contents(
    code: RoundCode, of_fold: Functions, config: tf.estimator.RunConfig
) -> List[str]:
    """Lists the ops of a fold's TRAIN graph with their constants. Their names may differ anyway."""
    with tf.Graph().as_default() as graph:
        tf.train.create_global_step()
        batches = of_fold.call_input_fn(code.train_input_fn, _TRAIN, config, 0, of_fold.keys_read)
        iterator = functions.is_dataset(batches) and tf.data.make_initializable_iterator(batches)
        batch = functions.features_and_labels(iterator.get_next() if iterator else batches)
        has_queues = bool(tf.get_collection(tf.GraphKeys.QUEUE_RUNNERS))
        if "fold" not in of_fold.keys_read and not has_queues and _runs_python(graph):
            # A generator looks it up only as it starts.
            session = tf.Session(config=code.plan.session_config())
            with session, contextlib.suppress(tf.errors.OpError):
                session.run([tf.tables_initializer(), iterator.initializer if iterator else []])
                session.run(graph_queries.ops_that_draw(batch))
        of_fold.call_model_fn(*batch, _TRAIN, config)
    if has_queues or _runs_python(graph):  # Then the graph need not show what the fold changes.
        return [str(of_fold.params["fold"])]
    return sorted(
        hashlib.sha256(node.attr["value"].SerializeToString()).hexdigest() + node.op
        for node in _nodes(graph)
    )


def _runs_python(graph: tf.Graph) -> bool:
    return any(node.op in graph_queries.PYTHON_OPS for node in _nodes(graph))


def _nodes(graph: tf.Graph) -> List[tf.NodeDef]:
    graph_def = graph.as_graph_def()
    inner = [node for function in graph_def.library.function for node in function.node_def]
    return [*graph_def.node, *inner]


def obstacle_to_sharing(
    code: RoundCode, mode: str, uses_helper: bool, scratch: Path
) -> Optional[str]:
    """Says why workers that share each batch would not get the weights of one process, if so.

    Raises:
      InputError: If a change of mode or of settings would let them.
    """
    place = user_code.definition_of(code.functions.model_fn)
    workers = code.functions.params["workers"]
    if mode not in (cluster.ALL_REDUCE, cluster.PS_SYNC):
        return None
    if code.plan.round.batch_size < workers:
        raise errors.InputError(
            f"{workers} workers share each batch, and Round.batch_size is "
            f"{code.plan.round.batch_size}. Raise it, or use fewer workers."
        )
    if mode == cluster.PS_SYNC and not uses_helper:
        raise errors.InputError(
            f"{place}: ps_sync cannot run this train_op, as each worker would apply its own "
            "gradients before they are averaged. Build the train_op with "
            f"naive_student.build_train_op, or use all_reduce.gin. {_ASYNC}"
        )
    input_fn, plan = code.train_input_fn, code.plan
    config = tf.estimator.RunConfig(str(scratch), plan.seed)
    # Its graph can be built without a cluster, and the obstacles are the same in both modes.
    distribution = parameter_servers.Synchronous(plan.round.batch_size, 0, workers, 1)
    train_input = train_spec.TrainInput(code.functions, input_fn, 0, plan.steps, lambda step: step)
    builder = train_spec.TrainSpecBuilder(code.functions, plan.steps, distribution=distribution)
    with tf.Graph().as_default():
        tf.train.create_global_step()
        batches = train_input(config)
        if mode == cluster.ALL_REDUCE and not functions.is_dataset(batches):
            raise errors.InputError(
                f"{user_code.definition_of(input_fn)}: all_reduce needs a Dataset, and this "
                f"returns tensors. Return the Dataset. {_ASYNC}"
            )
        try:
            spec = builder.build(train_input, *functions.features_and_labels(batches), config)
        except CannotShare as error:
            return error.text
        except errors.InputError as error:  # The same code has built on whole batches.
            return f"it fails on a part of a batch ({error.text.rstrip('.')})"
        others = graph_queries.ancestors(
            [spec.train_op], up_to=graph_queries.ancestors(builder.helper_ops)
        )
        others.difference_update(graph_queries.batch_norm_updates(others))
        names = set(map(graph_queries.variable_of, graph_queries.variable_writes(others)))
    names.discard(checkpoints.GLOBAL_STEP)
    if mode == cluster.PS_SYNC and names:
        return f"each would change {min(names)} on the servers, outside build_train_op"
    return None


@dataclasses.dataclass(frozen=True)
class Request:
    """What to check.

    Attributes:
      config: The gin configuration.
      data_dir: An absolute path, or None.
      mode: The cluster's, or '' without one.
      workers: How many processes compute.
      teachers: The SavedModel of each teacher from outside the run, by its name.
    """

    config: Config
    data_dir: Optional[str] = None
    mode: str = ""
    workers: int = 1
    teachers: Mapping[str, Path] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Report:
    """The record for the run with any warnings, or else the text of the first problem."""

    record: Optional[WorkloadRecord] = None
    warnings: Sequence[str] = ()
    problem: Optional[str] = None


class Inspector:
    """Checks the rounds in order, under the current gin configuration.

    Attributes:
      facts: Of each round that has been checked, by name.
      warnings: About those rounds.
    """

    def __init__(self, request: Request, plans: Sequence[planner.Plan], scratch: Path) -> None:
        """`scratch` is an empty folder, which must outlive any graph that has a teacher."""
        self.facts: Dict[str, RoundFacts] = {}
        self.warnings: List[str] = []
        self._request, self._plans, self._scratch = request, plans, scratch

    def check_round(self, plan: planner.Plan) -> RoundCode:
        """Returns the round's functions, with stand-ins for its teachers from this run."""
        teachers = [
            self._request.teachers.get(name, self._scratch / name / "saved_model")
            for name in self._teachers_of(plan)
        ]
        code = RoundCode(plan, self._request.data_dir, teachers, workers=self._request.workers)
        folder = self._scratch / plan.name
        folder.mkdir()
        checks = GraphChecks(code, folder)
        later = self._plans[self._plans.index(plan) + 1 :]
        may_teach = not plan.control_of and any(
            {plan.name, rounds.BEST}.intersection(other.round.teachers) for other in later
        )
        with errors.prefixed(f"Round {plan.name}"), gin.config_scope(plan.scope):
            facts = checks.run(must_export=may_teach)
            if any(plan.name in self._teachers_of(other) for other in later):
                checks.export_stand_in(folder / "saved_model")
            obstacle = obstacle_to_sharing(code, self._request.mode, checks.uses_helper, folder)
            self.warnings += [*checks.warnings, *_idle_setting_warnings(code, checks.uses_helper)]
        self.facts[plan.name] = dataclasses.replace(
            facts, trains_alone=bool(obstacle), idle_functions=_idle_functions(code)
        )
        if obstacle:
            self.warnings.append(
                f"Round {plan.name} trains on one worker, as several would get other weights: "
                f"{obstacle}. ps_async.gin runs any model_fn on all of them."
            )
        return code

    def _teachers_of(self, plan: planner.Plan) -> List[str]:
        """The first round stands in for 'best'."""
        return [self._plans[0].name if one == rounds.BEST else one for one in plan.round.teachers]


def inspect(request: Request) -> Report:
    """Applies the request's configuration to this process, and checks all rounds."""
    try:
        with user_code.explained("reading the configuration"):
            request.config.apply()
            plans = planner.all_plans()
        plans[0].runtime.size_thread_pools()
        with tempfile.TemporaryDirectory() as scratch:
            inspector = Inspector(request, plans, Path(scratch))
            for plan in plans:
                inspector.check_round(plan)
    except errors.InputError as error:
        user_code.print_traceback(error)
        return Report(problem=error.text)
    script = request.config.script
    code = {**_module_digests(plans), **(script.digests if script else {})}
    record = WorkloadRecord(inspector.facts, code, request.data_dir)
    return Report(record, list(dict.fromkeys(inspector.warnings)))


def _idle_setting_warnings(code: RoundCode, uses_helper: bool) -> List[str]:
    params, keys_read, warnings = code.functions.params, code.functions.keys_read, []
    if params["teacher"] and "teacher" not in keys_read and not code.plan.has_label_stage:
        warnings.append(
            f"Round {code.plan.name} has a teacher, and its code never looks up params['teacher']. "
            "Bind Workload.unlabeled_input_fn, or call naive_student.teacher_outputs."
        )
    if params["data_dir"] and "data_dir" not in keys_read:
        warnings.append("The code never looks up params['data_dir'], so --data_dir has no effect.")
    unused = gin.get_bindings(Optimizer) if not uses_helper else ()
    if unused:
        warnings.append(
            f"optimizer.{next(iter(unused))} has no effect, as the model_fn has an optimizer of "
            "its own. Only naive_student.build_train_op takes `optimizer.*`."
        )
    unused = gin.get_bindings(image_summaries.Choice)
    if unused and image_summaries.FOLDER_PARAM not in keys_read:
        warnings.append(
            f"image_summaries.{next(iter(unused))} has no effect, as the model_fn's "
            "evaluation_hooks lack naive_student.image_summary_hook."
        )
    return warnings


def _idle_functions(code: RoundCode) -> List[str]:
    """Names the functions for students that building a round's graphs has not called."""
    bound = [getattr(code.options, name) for name in workload_options.STUDENT_FUNCTIONS]
    unwrapped, called = list(map(unwrap, bound)), gin_internals.called_in_scopes()
    return [
        entry.name
        for entry in gin_internals.gin_configurables()
        if unwrap(entry.wrapped) in unwrapped and (code.plan.scope, entry.selector) not in called
    ]


def _module_digests(plans: Sequence[planner.Plan]) -> Dict[str, str]:
    """Covers the user's modules that have been imported, and installed ones that are bound."""
    bound = {
        getattr(function, "__module__", None)
        for plan in plans
        for function in vars(RoundCode(plan, None).options).values()
        if callable(function)
    }
    paths = {name: user_code.file_of(name) for name in list(sys.modules)}
    return code_digests.of_modules(
        name for name, path in paths.items() if path and (name in bound or user_code.is_users(path))
    )


def checked(
    request: Request, reporter: Reporter, in_this_process: bool = False
) -> Tuple[WorkloadRecord, Sequence[str]]:
    """Inspects, by default in a process that loads the code as a stage will, or raises InputError.

    Returns:
      The record for the run, and the warnings, which `reporter` has heard too.
    """
    report = inspect(request) if in_this_process else _in_fresh_process(request)
    if report.record is None:
        raise errors.InputError(str(report.problem))
    for warning in report.warnings:
        reporter.warn(warning)
    return report.record, report.warnings


def _in_fresh_process(request: Request) -> Report:
    # A run has no folder until its code has proved good. The log stays only after a fault.
    with tempfile.NamedTemporaryFile(prefix="naive-student-", suffix=".log", delete=False) as new:
        log = Path(new.name)
    with tempfile.TemporaryFile("w+") as answer:
        process = fork_server.Process(_main, serialization.encode(request), log, [answer.fileno()])
        with contextlib.closing(process):
            status = process.exit_status(seconds=None) or 0
        if not answer.seek(0, os.SEEK_END):
            last_lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise errors.RunError(
                "\n  ".join([f"Building the graphs ended with {cause}. {log} ends:", *last_lines])
            )
        answer.seek(0)
        report: Report = serialization.decode(answer.read(), Report)
    if report.problem:
        return Report(problem=f"{report.problem} The log is {log}.")
    log.unlink()
    return report


def _main(message: str, descriptors: List[int]) -> None:
    fork_server.end_with_parent()
    user_code.refuse_breakpoints()
    with open(descriptors[0], "w") as answer:
        answer.write(serialization.encode(inspect(serialization.decode(message, Request))))
