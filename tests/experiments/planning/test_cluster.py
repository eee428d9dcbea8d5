"""Whether a batch can be split among workers."""

from helpers import planned

PLAIN = (
    "import plain_network",
    "Network.backbone = @PlainBackbone()",
    "Network.decoder = @PlainDecoder()",
    "evaluation.every = 20",
)


NO_HANG = "runtime.stall_seconds = 90"


def on_workers(run, mode, *bindings, workers=2):
    return [*run.words(NO_HANG, *bindings), f"--gin_file={mode}.gin", f"--workers={workers}"]


def test_a_batch_that_cannot_be_shared_is_refused_and_a_thin_share_is_warned_of(run):
    def plan(mode, *bindings, workers=2):
        return planned(*on_workers(run, mode, *bindings, workers=workers))

    assert "batch norm sees only 2 of the 4 crops" in plan("all_reduce").ok()
    assert "batch norm" not in plan("ps_sync", "Round.batch_size = 8").ok()
    assert "batch norm" not in plan("ps_async", workers=5).ok()
    assert "batch norm" not in plan("all_reduce", *PLAIN).ok()
    plan("ps_sync", workers=5).refused("each of 5 workers needs a crop", "first/Round.batch_size")
    plan("all_reduce", "Round.method = @Adversarial()").refused("needs a labelled crop")
    run.plan("cluster.devices = ['/gpu:98', '/gpu:99']").refused("cluster.devices")
    assert not run.path.exists()
