"""What the server offers of each type of model: its signatures, its page, and any pictures."""

import functools
from pathlib import Path
from typing import Any, Callable, Dict, Mapping, NamedTuple, Optional

import numpy as np

from naive_student.estimators.custom.signature_model import SignatureModel
from naive_student.estimators.inference.predictor import LoadedModel, Predictor
from naive_student.experiments.serving import any_signature, rest
from naive_student.experiments.store import model_card
from naive_student.input_fns.labels import segments


class Model(NamedTuple):
    """A model that is ready to serve.

    Attributes:
      signatures: Its SignatureDefs, by name.
      run: Runs one of them.
      page: The template of its page.
      page_values: That template's.
      offer: Says in the terminal what the page is for.
      predictor: For :mask, :overlay and :preview, if it takes a photo.
    """

    signatures: Mapping[str, Any]
    run: rest.Run
    page: str
    page_values: Mapping[str, Any]
    offer: str
    predictor: Optional[Predictor] = None


def _of_images(model: LoadedModel, folder: Path) -> Model:
    predictor, metadata = model.predictor, model.predictor.metadata
    # Warm up: an engine prepares the graph on the first call for each set of outputs.
    for labels_only in (False, True):
        predictor.predict(np.zeros((32, 32, 3), np.uint8), labels_only)
    values = {
        "metadata": metadata,
        "card": model_card.summary(folder, metadata.task),
        "has_mask": predictor.output_type.HAS_MASK,
        "clear_class": segments.clear_class(metadata.classes),
    }
    run = functools.partial(rest.run_on_images, predictor)
    return Model(predictor.engine.signatures, run, "page.html", values, "Drop a photo", predictor)


def _of_signatures(model: SignatureModel, folder: Path) -> Model:
    run = functools.partial(any_signature.run, model)
    values = {"signatures": any_signature.table_rows(model)}
    return Model(model.signatures, run, "signatures.html", values, "Its signatures are listed")


# For what `Workload.load` returns.
BY_TYPE: Dict[type, Callable[[Any, Path], Model]] = {
    LoadedModel: _of_images,
    SignatureModel: _of_signatures,
}
