"""Chooses one range of values and one set of bands for a data set, and says what it chose."""

import dataclasses
from typing import Dict, NamedTuple, Optional, Sequence, Tuple

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.decoding import FULL_16_BITS, Decoding, format_range
from naive_student.input_fns.findings import Findings, Progress
from naive_student.input_fns.media import cache, images, rendering
from naive_student.input_fns.options import DatasetOptions
from naive_student.input_fns.preparation import inspection, parallel


class Surveyed(NamedTuple):
    """What one training image says about the way to decode the data set.

    Attributes:
      is_deep: Whether its values need scaling.
      spread: Of those values, if they were measured and not all are missing.
      free_bands: Its number of bands if they are other than grey or RGB, or else 0.
      default_bands: Those that it shows unless `dataset.bands` is set.
    """

    is_deep: bool
    spread: Optional[rendering.Spread]
    free_bands: int
    default_bands: Tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class _CachedSpread:
    spread: Optional[rendering.Spread]


def survey(
    samples: Sequence[spec.Sample], options: DatasetOptions, progress: Progress
) -> Dict[str, Surveyed]:
    """Reads the images' headers, and measures those that are deep.

    Returns:
      The results by the image's absolute path, as in its record. Unreadable images are left out,
      for inspection to report.
    """

    def survey_one(sample: spec.Sample) -> Surveyed:
        with images.opened_raster(sample.image) as header:
            free_bands = header.band_count if header.has_free_bands else 0

        def measure() -> _CachedSpread:
            with parallel.reserved(header.size), images.opened_raster(sample.image) as raster:
                return _CachedSpread(rendering.measure(raster, options.bands))

        spread = None
        if header.is_deep and options.value_range is None:
            key = files.digest_of(files.digest_input(sample.image), options.bands)
            spread = cache.load_or_make("spreads", key, _CachedSpread, measure).spread
        return Surveyed(header.is_deep, spread, free_bands, rendering.default_bands(header))

    results = parallel.apply(survey_one, samples, "Measuring train", progress)
    return {
        str(sample.image.absolute()): result
        for result, sample in zip(results, samples)
        if not isinstance(result, errors.InputError)
    }


def choose(training: Sequence[Surveyed], options: DatasetOptions) -> Decoding:
    """Returns the decoding that the settings give, with the rest taken from the training images."""
    spreads = [image.spread for image in training if image.spread]
    value_range = options.value_range or (rendering.choose_range(spreads) if spreads else None)
    bands = options.bands
    defaults = {image.default_bands for image in training}
    if bands is None and len(defaults) == 1 and any(image.free_bands for image in training):
        bands = defaults.pop()
    return Decoding(options.upright, bands, value_range)


def describe(
    decoding: Decoding, training: Sequence[Surveyed], options: DatasetOptions, findings: Findings
) -> None:
    """Notes the choices that `choose` made, and warns of a setting that does nothing."""
    band_counts = sorted({image.free_bands for image in training} - {0})
    if band_counts and options.bands is None:
        chosen = f"Bands {list(decoding.bands)}" if decoding.bands else "The first ones"
        findings.notes.append(
            f"The images have {' or '.join(map(str, band_counts))} bands. {chosen} are read as "
            "red, green and blue; dataset.bands chooses one or three, counted from 0."
        )
    if decoding.value_range is None:
        return
    scale = format_range(decoding.value_range)
    if not any(image.is_deep for image in training):
        findings.warnings.append(
            "dataset.value_range does nothing to the training images, which all have 8 bits."
        )
    elif options.value_range is not None:
        findings.notes.append(f"Values from {scale} are scaled to 8 bits, by dataset.value_range.")
    elif decoding.value_range == FULL_16_BITS:
        findings.notes.append(
            f"The 16-bit images are scaled from their full range of {scale}. "
            "dataset.value_range sets another."
        )
    else:
        findings.notes.append(
            f"Values from {scale} are scaled to 8 bits, a range measured on the training images. "
            "dataset.value_range sets another."
        )


def warn(items: Sequence[inspection.Inspected], decoding: Decoding, findings: Findings) -> None:
    """Warns of labelled images that the data set's scale does not suit. Many block training."""
    if decoding.value_range is None:
        names = [item.record.name for item in items if item.is_deep]
        if names:
            findings.warnings.append(
                "Images that are deeper than the 8-bit training images, and are each scaled by "
                f"their own range: {errors.counted_list(names)}. For one fixed scale, train with "
                "dataset.value_range."
            )
        return
    # An image whose label has a single class may well be blank.
    names = [
        item.record.name
        for item in items
        if item.is_washed_out and sum(map(bool, item.record.pixels)) > 1
    ]
    # One dim image is an outlier, and many are a second camera that a model would see as black.
    is_mixed = 10 * len(names) > len(items) and DatasetOptions().value_range is None
    if names:
        (findings.training_blockers if is_mixed else findings.warnings).append(
            f"Images with hardly any contrast in the range of {format_range(decoding.value_range)}"
            f": {errors.counted_list(names)}. Convert them to the others' scale, or "
            "set dataset.value_range."
        )
