"""Which round is the best so far, which are skipped, and results.json. Only validation decides."""

from typing import Any, Dict, List, Optional

from naive_student import files
from naive_student.estimators.metrics import metric_values
from naive_student.experiments.planning import planner, rounds
from naive_student.experiments.report import pages
from naive_student.experiments.store import run_dir
from naive_student.output_folders import RunOutputs


class Standings:
    """The finished rounds, in order.

    Attributes:
      rows: Their entries in results.json.
      best: The last one that was promoted.
      skipped: Why, by the name of each round that will not run.
    """

    def __init__(self, experiment: rounds.Experiment) -> None:
        self.rows: List[Dict[str, Any]] = []
        self.best: Optional[str] = None
        self.skipped: Dict[str, str] = {}
        self._experiment = experiment
        self._students_without_gain = 0

    def resolve(self, name: Optional[str]) -> Optional[str]:
        return self.best if name == rounds.BEST else name

    def row(self, name: Optional[str]) -> Dict[str, Any]:
        return next(row for row in self.rows if row["name"] == name)

    def skips(self, plan: planner.Plan) -> Optional[str]:
        """Returns why a round should not run, if so, and remembers that."""
        patience = self._experiment.patience
        for needed in (*plan.round.teachers, plan.round.warm_start_from, plan.control_of):
            if needed in self.skipped:
                self.skipped[plan.name] = f"it needs {needed}"
        if plan.round.teacher and patience and self._students_without_gain >= patience:
            self.skipped[plan.name] = (
                f"the students have stopped improving (experiment.patience = {patience})"
            )
        return self.skipped.get(plan.name)

    def add(self, plan: planner.Plan, folder: run_dir.RoundDir) -> Dict[str, Any]:
        found = {stage: folder.record(stage) for stage in ("label", "train", "score")}
        train, score = found["train"], found["score"]
        assert train and train.result and score and score.result
        scores = dict(score.result["metrics"])
        scores["val"] = {**train.result["metrics"], **scores["val"]}
        merit = metric_values.selection_score(scores["val"], plan.metric)
        gains = self.best is None or merit > metric_values.selection_score(
            self.row(self.best)["metrics"]["val"], plan.metric
        )
        row = {
            "name": plan.name,
            "teacher": train.fingerprint.get("the teacher"),
            "warm_start_from": train.notes["warm_start_from"],
            "steps": train.result["steps"],
            "worker_steps": train.result.get("worker_steps", [train.result["steps"]]),
            "best_step": train.result["best_step"],
            "stopped_early": train.result["steps"] < plan.steps,
            "rollbacks": train.result["rollbacks"],
            "batch_size_changes": train.notes.get("batch_size_changes", []),
            "seconds": round(sum(record.seconds for record in found.values() if record), 1),
            "ms_per_image": score.result["ms_per_image"],
            "promoted": not plan.control_of and (gains or self._experiment.always_promote),
            "control_of": plan.control_of,
            "metrics": scores,
        }
        self.rows.append(row)
        if row["promoted"]:
            self.best = plan.name
        if plan.round.teacher:
            self._students_without_gain = 0 if gains else self._students_without_gain + 1
        return row

    def publish(self, run: run_dir.RunDir, outputs: RunOutputs) -> None:
        """Brings export/, results.json and report.html up to date.

        A version is its round's place in the list.
        """
        if self.best is None:
            return
        source = run.round(self.best).saved_model
        target = run.export / str(list(self._experiment.rounds).index(self.best) + 1)
        outputs.copy_folder(source, target)
        for other in run.export.iterdir():
            if other != target and other.name.isdigit():
                outputs.remove(other)
        content = {
            "exported_round": self.best,
            "rounds": self.rows,
            "skipped_rounds": list(self.skipped),
        }
        files.write_json(run.results, {"format_version": run_dir.FORMAT_VERSION, **content})
        outputs.write_text(run.report, pages.of_run(run))
