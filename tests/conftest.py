import ctypes
import gc
import os
import shutil
from pathlib import Path

import filelock
import gin
import hypothesis
import pytest

pytest.register_assert_rewrite("helpers")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The other core has tests of its own.

import browser  # noqa: E402
import helpers  # noqa: E402

from naive_student.experiments import fork_server  # noqa: E402
from naive_student.experiments.launch import network_namespace  # noqa: E402
from naive_student.input_fns.datasets import synthetic  # noqa: E402

hypothesis.settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("repeatable")


def pytest_make_parametrize_id(val, argname):
    """Keeps bytes out of ids, on which xdist's workers must agree: an archive holds the time."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_finish():
    gc.freeze()  # So that no later collection goes through all that has been imported.


@pytest.fixture(scope="module", autouse=True)
def _small_process():
    """Gives freed memory back, as a large process is slow to start others."""
    yield
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", bool)(0)


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Returns a function that fills a folder once for all of xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def make(name, fill):
        with filelock.FileLock(str(base / f"{name}.lock")):
            if not (base / f"{name}.done").exists():
                fill(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return make


@pytest.fixture(scope="session", autouse=True)
def _environment(once):
    # For `import faults` in the commands that tests start.
    os.environ["PYTHONPATH"] = os.pathsep.join(
        [str(helpers.TESTS), *filter(None, [os.environ.get("PYTHONPATH")])]
    )
    os.environ["NAIVE_STUDENT_CACHE"] = str(once("cache", Path.mkdir))
    with fork_server.running():  # For all runs, as one `train` keeps it for all of its stages.
        yield


@pytest.fixture(autouse=True)
def _fresh_gin():
    gin.clear_config()


@pytest.fixture(scope="session")
def real_data():
    if "NAIVE_STUDENT_DATA" not in os.environ:
        pytest.skip("NAIVE_STUDENT_DATA does not name a folder of real samples")
    return Path(os.environ["NAIVE_STUDENT_DATA"])


@pytest.fixture(scope="session")
def scenes(once):
    """Synthetic scenes: 4 labelled, 12 unlabelled, 10 val and 10 test."""
    return once(
        "scenes",
        lambda root: synthetic.write(root, labeled=4, unlabeled=2, scored=5, size=(48, 64)),
    )


@pytest.fixture(scope="session")
def isolated():
    with network_namespace.created() as descriptors:
        if not descriptors:
            pytest.skip("this system allows no network namespace")


@pytest.fixture
def run(tmp_path, scenes):
    return helpers.Run(tmp_path / "run", scenes)


@pytest.fixture
def inject(tmp_path, monkeypatch):
    """Returns a function that asks `faults` for a fault, and returns the file that does."""
    folder = tmp_path / "faults"
    folder.mkdir()
    monkeypatch.setenv("FAULTS", str(folder))

    def ask(name, always=False):
        (folder / name).write_text("always" if always else "")
        return folder / name

    return ask


@pytest.fixture(scope="session")
def undisturbed(once, scenes):
    """A finished run of one round. Do not change it."""
    return helpers.Run(
        once("undisturbed", lambda path: helpers.Run(path, scenes).train().ok()), scenes
    )


@pytest.fixture
def finished(run, undisturbed):
    """A copy of that run."""
    shutil.copytree(undisturbed.path, run.path)
    return run


@pytest.fixture
def unfinished(run, once, scenes):
    """That run, killed on step 18. It has the checkpoints 10 and 15."""

    def fill(folder):
        folder.mkdir()
        (folder / "first.kill_train.18").touch()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FAULTS", str(folder))
            helpers.Run(folder / "run", scenes).train().refused("killed", status=1)

    shutil.copytree(once("unfinished", fill) / "run", run.path)
    return run


@pytest.fixture(scope="session")
def awkward(once, scenes):
    """A teacher and a student, on data whose names would do harm as markup. Do not change it."""

    def fill(folder):
        data = shutil.copytree(scenes, folder / "data")
        lines = (data / "classes.txt").read_text().splitlines()
        (data / "classes.txt").write_text("\n".join([*helpers.AWKWARD, *lines[2:]]))
        for kind in (data / "val").iterdir():
            first = min(kind.iterdir())
            first.rename(kind / f"<img src=x onerror=alert(1)>{first.suffix}")
        (folder / "second.nan_loss.7").touch()
        rounds = "experiment.rounds = ['first', 'second']", "experiment.always_promote = True"
        student = "second/Round.teacher = 'first'", "second/Round.warm_start_from = 'first'"
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FAULTS", str(folder))
            helpers.Run(folder / "run", data, *rounds, *student).train().ok()

    folder = once("awkward", fill)
    return helpers.Run(folder / "run", folder / "data")


@pytest.fixture
def chromium():
    """A browser. The test fails if a page logs, alerts, or requests anything from elsewhere."""
    if not (browser.CHROMIUM and browser.CHROMEDRIVER):
        pytest.skip("Chromium and chromedriver are not both on PATH")
    with browser.Browser() as driver:
        yield driver
        assert driver.problems() == []
