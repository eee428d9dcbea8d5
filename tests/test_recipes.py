"""Every shipped gin file trains, and `make camvid`'s download is verified.

classification.gin needs other data, and is in test_classification.py. The clusters' files train in
test_cluster.py.
"""

import functools
import http.server
import shutil
import tarfile
import threading

import pytest
from helpers import (
    cli,
    noise,
    params,
    random_dinov2_folder,
    random_resnet_file,
    read_json,
    save,
    snapshot,
)

from naive_student import errors
from naive_student.experiments.planning import config, controls, gin_parser, planner, rounds
from naive_student.input_fns.datasets import camvid_download

FOR_CLUSTERS = "all_reduce.gin", "ps_sync.gin", "ps_async.gin"


def flags_for(name):
    """A file that is no whole recipe is added to a short one."""
    if name == "control.gin":
        return ["--gin_file=demo.gin", f"--gin_file={name}"]
    is_recipe = gin_parser.shipped()[name].parent.name == "recipes"
    return [*["--gin_file=supervised.gin"] * (not is_recipe), f"--gin_file={name}"]


@pytest.mark.parametrize("name", sorted(set(gin_parser.shipped()) - {"classification.gin"}))
def test_every_shipped_gin_file_has_a_plan(name, scenes, tmp_path):
    assert (
        "Plan:"
        in cli(
            "train", *flags_for(name), f"--data_dir={scenes}", f"--run_dir={tmp_path}", "--dry_run"
        ).ok()
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    sorted(set(gin_parser.shipped()) - {"cityscapes.gin", "classification.gin", *FOR_CLUSTERS}),
)
def test_every_shipped_gin_file_trains_briefly(name, scenes, tmp_path):
    weights = random_resnet_file(tmp_path / "random.safetensors", 50 if "resnet50" in name else 18)
    brief = params(
        "experiment.step_scale = 0.001", "Round.batch_size = 2", f"ResNet.weights = '{weights}'"
    )
    brief += params(f"DINOv2.weights = '{random_dinov2_folder(tmp_path / 'dino')}'")
    data = [f"--data_dir={scenes}"] * (name not in ("demo.gin", "synthetic.gin"))
    out = cli("train", *flags_for(name), *data, f"--run_dir={tmp_path}/run", *brief).ok()
    assert ("synthetic scenes" in out) == (not data)
    found = read_json(tmp_path / "run/results.json")["rounds"]
    assert [row["name"] for row in found] == [plan.name for plan in controls.all_plans()]
    assert all(row["steps"] >= 1 and 0 <= row["metrics"]["test"]["miou"] <= 1 for row in found)
    shutil.rmtree(tmp_path / "run")


@pytest.mark.slow
def test_the_cityscapes_recipe_trains_briefly_on_the_layout_sample(real_data, tmp_path):
    root = shutil.copytree(
        real_data / "formats/layouts/cityscapes_dataset/train_dataset", tmp_path / "data"
    )
    # The sample's val is all void, and it has no sequence.
    for kind in ("gtFine", "leftImg8bit"):
        shutil.rmtree(root / kind / "val")
        (root / kind / "test").rename(root / kind / "val")
    save(root / "leftImg8bit_sequence/train/town/town_0_0_leftImg8bit.png", noise(0))
    weights = random_resnet_file(tmp_path / "random.safetensors", 50)
    brief = params("experiment.step_scale = 1e-6", "Round.batch_size = 2", "augment.crop_size = 32")
    brief += params(
        f"ResNet.weights = '{weights}'",
        "experiment.rounds = ['teacher', 'student_1', 'finetune_1']",
    )
    cli(
        "train",
        "--gin_file=cityscapes.gin",
        f"--data_dir={root}",
        f"--run_dir={tmp_path}/run",
        *brief,
    ).ok()
    assert [
        "pq" in row["metrics"]["val"] for row in read_json(tmp_path / "run/results.json")["rounds"]
    ] == [True] * 3
    shutil.rmtree(tmp_path / "run")


def test_the_papers_loop():
    config.load(["paper.gin"])
    students = [plan for plan in planner.plans() if plan.round.teacher]
    assert rounds.Experiment().always_promote
    assert [plan.round.teacher for plan in students] == ["teacher", "finetune_1"]
    assert all(
        plan.round.batch_counts[0] == 0 and plan.labeling.flip and len(plan.labeling.scales) > 1
        for plan in students
    )


@pytest.fixture
def archive(tmp_path):
    """Serves an archive on the loopback interface.

    Yields its address and the folder it should give.
    """
    wanted = tmp_path / "repository" / "CamVid"
    save(wanted / "train/a.png", noise(0))
    save(wanted / "trainannot/a.png", noise(1))
    with tarfile.open(tmp_path / "archive.tar.gz", "w:gz") as packed:
        packed.add(wanted.parent, "repository")
        packed.add(wanted / "train/a.png", "repository/Models/other.png")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(tmp_path))
    with http.server.HTTPServer(
        ("127.0.0.1", 0), handler
    ) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/archive.tar.gz", wanted
        server.shutdown()


def test_the_download_states_the_terms_and_keeps_only_verified_files(archive, tmp_path, capsys):
    (url, wanted), target = archive, tmp_path / "data" / "camvid"
    digest = camvid_download.digest_of(wanted)
    for address, expected, message in ((url, "0" * 64, "do not match"), (f"{url}x", digest, "404")):
        with pytest.raises(errors.RunError, match=message):
            camvid_download.download(target, address, expected)
        assert list(target.parent.iterdir()) == []
    camvid_download.download(target, url, digest)
    assert snapshot(target) == snapshot(wanted)
    assert "non-commercial" in capsys.readouterr().out
    camvid_download.download(target, f"{url}x", digest)
    assert capsys.readouterr().out == ""


def test_the_pinned_digest_is_camvids(real_data):
    assert camvid_download.digest_of(real_data / "camvid") == camvid_download.DIGEST
