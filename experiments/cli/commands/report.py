"""The `report` command: writes a run's HTML page, or one that compares runs or a sweep's."""

from pathlib import Path
from typing import List

from naive_student import errors, files
from naive_student.experiments.cli.arguments.flags import Report
from naive_student.experiments.console import Console
from naive_student.experiments.report import pages
from naive_student.experiments.store.run_dir import RunDir
from naive_student.experiments.sweeps import study
from naive_student.output_folders import OutputFolder, RunOutputs


def run(flags: Report, console: Console) -> None:
    """Runs the command."""
    folders = list({path.resolve(): path for path in flags.run_dir}.values())
    runs = [run_dir for folder in folders for run_dir in _runs_in(folder)]
    output_dir = flags.output_dir
    outputs = OutputFolder(output_dir) if output_dir else RunOutputs(folders[0], console.warn)
    files.check_writable_folder(outputs.path, "--output_dir")
    # A comparison must not replace the first run's own report.
    page = outputs.path / ("comparison.html" if len(folders) > 1 else "report.html")
    outputs.write_text(page, pages.of_run(runs[0]) if len(runs) == 1 else pages.of_comparison(runs))
    console.say(f"Wrote {page}")


def _runs_in(folder: Path) -> List[RunDir]:
    if RunDir(errors.existing_path(folder, "--run_dir")).marker.exists():
        return [RunDir(folder)]
    if not (folder / study.MARKER).exists():
        raise errors.InputError(
            f"--run_dir: {folder} is neither a run nor a sweep. Give the --run_dir of one."
        )
    runs = [RunDir(results.parent) for results in sorted(folder.glob("trial_*/results.json"))]
    if not runs:
        raise errors.InputError(f"--run_dir: the sweep {folder} has no result yet. Run it again.")
    return runs
