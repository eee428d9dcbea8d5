"""Prints a sweep's table, and writes it as CSV, Markdown and LaTeX, and for TensorBoard."""

import ast
import contextlib
from pathlib import Path
from typing import Any, Dict, List, Sequence

from naive_student.base import files, output_folders
from naive_student.base.compat import tf
from naive_student.estimators.metrics.metric_values import Objective
from naive_student.experiments.console import Console
from naive_student.experiments.store import comparison, model_card
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps.study import Trial

_LATEX: Dict[str, Any] = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"},
}


def results_of(folder: Path, trial: Trial, run_suffixes: Sequence[str]) -> comparison.Repeats:
    """Reads those of a finished trial's runs, whose names end in `run_suffixes`."""
    return {end: RunDir(folder / (trial.name + end)).read_results() for end in run_suffixes}


def publish(
    outputs: output_folders.OutputFolder,
    trials: Sequence[Trial],
    run_suffixes: Sequence[str],
    objective: Objective,
    console: Console,
) -> None:
    """Shows a row for each round of each trial, with the best trial first.

    Args:
      outputs: The sweep's folder.
      trials: All are over.
      run_suffixes: What follows a trial's name in the names of its runs.
      objective: The metric to show.
      console: Gets the table.
    """
    keys, metric = list(trials[0].point), objective.metric
    labels = {trial.name: [trial.name, *(trial.point[key] for key in keys)] for trial in trials}
    finished = [trial for trial in trials if not trial.failure]
    rows = comparison.table(
        {trial.name: results_of(outputs.path, trial, run_suffixes) for trial in finished}, objective
    )
    header = ["trial", *keys, *comparison.titles(metric)]
    cells = [[*labels[row.setting], *row.formatted(objective)] for row in rows]
    csv_rows: List[Sequence[object]] = [
        [*labels[row.setting], row.round, row.runs, *row.scores[0], *row.scores[1], None]
        + [row.is_chosen, row.baseline]
        + [figure for pair in (*row.gains, *row.differences) for figure in pair]
        for row in rows
    ]
    for trial in (trial for trial in trials if trial.failure):
        cells.append([*labels[trial.name], "failed", "-", "0", *"------"])
        csv_rows.append([*labels[trial.name], None, 0, *[None] * 4, trial.failure, *[None] * 10])
    text_columns = len(keys) + 3
    console.table(header, cells, text_columns)
    console.say(comparison.LEGEND, "dim")
    csv_header = ["trial", *keys, "round", "runs", *_figures(metric), "failure", "chosen"]
    csv_header += ["baseline", *_figures("vs_baseline"), *_figures("vs_best")]
    outputs.write(
        {
            "results.csv": output_folders.as_csv(csv_header, csv_rows),
            "results.md": _markdown(header, cells, text_columns),
            "results.tex": _latex(header, cells, text_columns),
        }
    )
    _write_hparams(outputs.path / "hparams", rows, {one.name: one.point for one in trials}, metric)
    console.say(f"The table is in {outputs.path / 'results'}.csv, .md and .tex.")


def _figures(name: str) -> List[str]:
    return [f"{split}_{name}_{part}" for split in comparison.SPLITS for part in ("mean", "std")]


def _markdown(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    lines = [list(map(model_card.escaped, row)) for row in (header, *rows)]
    lines.insert(1, ["---" if column < text_columns else "---:" for column in range(len(header))])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{comparison.LEGEND}\n"


def _latex(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int) -> str:
    head, *body = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\"
        for row in (header, *rows)
    )
    begin = rf"\begin{{tabular}}{{{'l' * text_columns}{'r' * (len(header) - text_columns)}}}"
    lines = [begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def _write_hparams(
    folder: Path, rows: Sequence[comparison.Row], points: Dict[str, Dict[str, str]], metric: str
) -> None:
    """Gives TensorBoard's HParams page a session for each row."""
    from tensorboard.plugins.hparams import summary_v2 as hparams  # It is slow to import.

    keys = list(next(iter(points.values())))
    # TensorBoard wants one type for each.
    numeric = [key for key in keys if all(_number(one[key]) is not None for one in points.values())]
    tags = [f"{split}_{name}" for name in (metric, "vs_baseline") for split in comparison.SPLITS]
    with files.replacing(folder, durable=False) as temporary:
        temporary.mkdir()
        for row in rows:
            point = points[row.setting]
            values: Dict[str, Any] = {
                k: _number(v) if k in numeric else v for k, v in point.items()
            }
            means = {tag: figure.mean for tag, figure in zip(tags, (*row.scores, *row.gains))}
            scalars = [
                tf.Summary.Value(tag=tag, simple_value=mean)
                for tag, mean in means.items()
                if mean is not None
            ]
            session = hparams.hparams_pb({**values, "trial": row.setting, "round": row.round})
            with tf.summary.FileWriter(str(temporary / row.setting / row.round)) as writer:
                writer.add_summary(session.SerializeToString())
                writer.add_summary(tf.Summary(value=scalars))


def _number(gin_text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        value = ast.literal_eval(gin_text)
        return float(value) if type(value) in (int, float) else None
    return None
