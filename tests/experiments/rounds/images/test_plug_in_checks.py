"""A backbone that could not be exported is refused before it trains."""

KERAS_BACKBONE = """
import dataclasses, gin, naive_student as ns

@gin.configurable
@dataclasses.dataclass(frozen=True)
class KerasBackbone(ns.Settings, ns.Backbone):
    def __call__(self, images, training):
        return [ns.tf.keras.layers.Conv2D(8, 3, 2)(images)]
"""


def test_a_keras_backbone_is_refused_with_its_line(run, tmp_path, monkeypatch):
    (tmp_path / "keras_backbone.py").write_text(KERAS_BACKBONE)
    monkeypatch.chdir(tmp_path)
    outcome = run.train("import keras_backbone", "Network.backbone = @KerasBackbone()")
    outcome.refused("keras_backbone.py, line 8", "tf.get_variable", "Workload")
    assert not run.path.exists()
