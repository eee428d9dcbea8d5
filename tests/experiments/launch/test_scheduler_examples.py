"""The manual's TFJob and Slurm examples, against stand-ins for the schedulers."""

import json
import os
import re
import subprocess

import yaml
from helpers import ROOT

from naive_student.experiments.launch import tf_config
from naive_student.experiments.planning import gin_parser

# Like Slurm 22.05, this srun gives a task one core unless it is told otherwise itself.
STAND_INS = {
    "scontrol": '[ "$*" = "show hostnames node[1-2]" ] && printf "node1\\nnode2\\n"',
    "srun": """
        cores=1
        case $1 in --cpus-per-task=*) cores=${1#*=}; shift;; esac
        for task in 0 1; do CORES=$cores SLURM_PROCID=$task "$@"; done""",
    "naive-student": 'echo "$CORES $TF_CONFIG"',
}


def example(start):
    page = (ROOT / "docs/scaling.md").read_text(encoding="utf-8")
    return re.search(rf"```\w+\n({re.escape(start)}.*?)```", page, re.S)[1]


def test_the_slurm_script_gives_each_node_its_place_and_its_cores(tmp_path):
    for name, code in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{code}\n")
        (tmp_path / name).chmod(0o755)
    script = example("#!/bin/bash")
    environment = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "SLURM_JOB_NODELIST": "node[1-2]",
        "SLURM_CPUS_PER_TASK": re.search(r"#SBATCH .*--cpus-per-task=(\d+)", script)[1],
    }
    output = subprocess.check_output(["bash", "-ec", script], env=environment, text=True)
    cores, texts = zip(*(line.split(" ", 1) for line in output.splitlines()))
    specs = [tf_config.parse(text, "all_reduce") for text in texts]
    assert cores == ("8", "8")
    assert [spec.node for spec in specs] == ["worker_0", "worker_1"]
    assert [node.address for node in specs[1].workers] == ["node1:2222", "node2:2222"]


def test_the_tfjob_meets_the_operators_rules_and_its_tf_config_is_read():
    job = yaml.safe_load(example("apiVersion: kubeflow.org/v1"))
    replicas = job["spec"]["tfReplicaSpecs"]
    for replica in replicas.values():
        (container,) = replica["template"]["spec"]["containers"]
        assert container["name"] == "tensorflow"  # The operator looks for that name.
        files = [word.split("=")[1] for word in container["command"] if "--gin_file" in word]
        assert set(files) <= set(gin_parser.shipped())
    cluster = {
        kind.lower(): [f"{job['metadata']['name']}-{kind.lower()}-0.default.svc:2222"]
        for kind in replicas
    }
    given = {"cluster": cluster, "task": {"type": "worker", "index": 0}, "environment": "cloud"}
    spec = tf_config.parse(json.dumps(given), "all_reduce")
    assert (spec.chief, spec.followers) == ("chief_0", ["worker_0"])
