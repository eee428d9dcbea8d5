"""Saves labels in the ways that people do, and reads them back through the mask rule."""

import io

import numpy as np
import tifffile
from PIL import Image, ImageFilter

from naive_student.input_fns import spec
from naive_student.input_fns.findings import Findings
from naive_student.input_fns.labels import class_lists, mask_rules, masks
from naive_student.input_fns.options import DatasetOptions

SIZE = (48, 64)
NAMES = ["soil", "crop", "weed", "stone"]
COLORS = np.uint8([(0, 0, 0), (250, 50, 83), (52, 209, 183), (40, 40, 250)])


def scene(class_count=2, shift=0):
    """Returns labels with a box of each class past the first."""
    labels = np.zeros(SIZE, np.uint8)
    for index in range(1, class_count):
        labels[5 + shift : 24 + shift, 19 * index - 16 : 19 * index - 3] = index
    return labels


def encoded(pixels, file_format="PNG", **options):
    stream = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(stream, file_format, **options)
    return stream.getvalue()


def tiff(pixels, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, pixels, **options)
    return stream.getvalue()


def paletted(indices, colors):
    image = Image.fromarray(np.uint8(indices))
    image.putpalette(np.uint8(colors).tobytes())
    return image


def adaptive(rgb):
    """Returns a palette image as editors make it: of its own colours, in an order of its own."""
    return Image.fromarray(rgb).convert("P", palette=Image.Palette.ADAPTIVE)


def blurred(pixels, radius=0.8):
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(radius)))


def in_alpha(alpha, color=(0, 0, 0)):
    return np.dstack([np.full((*alpha.shape, 3), color, np.uint8), alpha])


def write_all(folder, contents):
    """Writes arrays, images or bytes as 0.png, 1.png…, whatever their format."""
    paths = [folder / f"{number}.png" for number in range(len(contents))]
    folder.mkdir(exist_ok=True)
    for path, content in zip(paths, contents):
        path.write_bytes(content if isinstance(content, bytes) else encoded(content))
    return paths


def resolve(labels, class_count=2, colors=None, **settings):
    """Returns the labels that can be read, and the findings."""
    lines = [
        class_lists.ClassLine(name, None if colors is None else tuple(colors[index].tolist()))
        for index, name in enumerate(NAMES[:class_count])
    ]
    classes, table = class_lists.build(lines, "classes.txt")
    samples = tuple(spec.Sample(label.path.stem, label.path, label) for label in labels)
    dataset, findings = spec.DatasetSpec(classes, {"train": samples}, mask_table=table), Findings()
    dataset = mask_rules.resolve(dataset, DatasetOptions(**settings), findings)
    return [sample.label for sample in dataset.splits["train"]], findings


def read_all(folder, contents, class_count=2, colors=None, **settings):
    """Returns the classes of the masks that can be read, and the findings."""
    labels = [masks.MaskFile(path) for path in write_all(folder, contents)]
    labels, findings = resolve(labels, class_count, colors, **settings)
    return [label.load(SIZE).classes for label in labels], findings
