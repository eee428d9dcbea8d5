"""`report`: writes a run's page, or one that compares several runs or a sweep's."""

from pathlib import Path
from typing import List, Optional, Sequence

from naive_student import errors, files
from naive_student.experiments.console import Console
from naive_student.experiments.report import pages
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps import study
from naive_student.output_folders import OutputFolder, RunOutputs


def run(run_dirs: Sequence[Path], output_dir: Optional[Path], console: Console) -> None:
    given = list({path.resolve(): path for path in run_dirs}.values())
    runs = [found for path in given for found in _runs_in(path)]
    # A comparison must not replace the first run's own report.
    path = (output_dir or given[0]) / ("comparison.html" if len(given) > 1 else "report.html")
    files.check_writable_folder(path.parent, "--output_dir")
    outputs = OutputFolder(output_dir) if output_dir else RunOutputs(given[0], console.warn)
    outputs.write_text(path, pages.of_run(runs[0]) if len(runs) == 1 else pages.of_comparison(runs))
    console.say(f"Wrote {path}")


def _runs_in(path: Path) -> List[RunDir]:
    if RunDir(errors.existing_path(path, "--run_dir")).marker.exists():
        return [RunDir(path)]
    if not (path / study.MARKER).exists():
        raise errors.InputError(
            f"--run_dir: {path} is neither a run nor a sweep. Give the --run_dir of one."
        )
    found = [RunDir(results.parent) for results in sorted(path.glob("trial_*/results.json"))]
    if not found:
        raise errors.InputError(f"--run_dir: the sweep {path} has no result yet. Run it again.")
    return found
