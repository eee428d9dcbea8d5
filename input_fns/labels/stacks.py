"""Turns files of several pages, such as TIFF stacks, into a sample for each page.

Each page is copied to a file of its own in the cache, so nothing else needs to know of stacks.
"""

import dataclasses
from pathlib import Path
from typing import Any, List, Mapping, Sequence, cast

from naive_student.base import errors, files
from naive_student.input_fns import spec
from naive_student.input_fns.media import cache, image_files, images, tiff

_MAX_NAME_LENGTH = 50  # Letters of the stack's name that its pages' files keep, for messages.


def split(sample: spec.Sample) -> List[spec.Sample]:
    """Returns a sample for each page, named like `stack/000002`, with that page of each mask.

    A label without files, such as a folder's class, goes to every page. These are returned as they
    are: an image of one page, an unreadable one, which inspection reports, and a stack that is
    labelled with shapes, as labelling tools show only its first page.

    Raises:
      InputError: If the image and its mask differ in their number of pages.
    """
    try:
        pages = _pages(sample.image)
    except errors.InputError:
        return [sample]
    if len(_planes(pages)) <= 1:
        return [sample]
    label = sample.label
    label_files = [path for path in label.files() if path != sample.image] if label else []
    if any(path.suffix.lower() not in images.SUFFIXES for path in label_files):
        return [sample]
    if label and not dataclasses.is_dataclass(label):  # A plug-in's label cannot be rebuilt.
        return [sample]
    # A mask has no channels, so whatever its header calls them, its planes are slices. If there is
    # one for each of the image's planes, then those are slices too.
    mask_pages = {path: _planes(_pages(path)) for path in label_files}
    if mask_pages and all(len(masks) == len(_planes(pages)) for masks in mask_pages.values()):
        pages = _planes(pages)
    for path, masks in mask_pages.items():
        if max(len(masks), 1) != len(pages):
            raise _page_count_error(sample.image, len(pages), path, max(len(masks), 1))
    if len(pages) == 1:
        return [sample]
    mask_copies = {path: _copy_pages(path, masks) for path, masks in mask_pages.items()}
    samples = []
    for number, image in enumerate(_copy_pages(sample.image, pages)):
        new_paths = {path: copies[number] for path, copies in mask_copies.items()}
        new_label = _with_paths(label, {**new_paths, sample.image: image})
        samples.append(
            sample._replace(name=f"{sample.name}/{number:06d}", image=image, label=new_label)
        )
    return samples


def check_is_one_plane(mask: Path, image: Path) -> None:
    """Raises an InputError if the mask of a single image is a stack."""
    plane_count = len(_planes(_pages(mask))) if mask != image else 1
    if plane_count > 1:
        raise _page_count_error(image, 1, mask, plane_count)


def _page_count_error(image: Path, count: int, mask: Path, mask_count: int) -> errors.InputError:
    fix = "Give the mask a page for each of the image's."
    if mask_count == 1:
        fix += " If the pages are bands of one image, save them as channels, with the axes CYX."
    return errors.InputError(
        f"{image} and its mask {mask} differ in their number of pages: {count} and {mask_count}. "
        + fix
    )


def _pages(path: Path) -> Sequence[tiff.Page]:
    """Lists a TIFF's pages, and none for a file of another format."""
    with image_files.reading(path) as stream:
        return tiff.list_pages(stream) if tiff.is_tiff(stream) else []


def _planes(pages: Sequence[tiff.Page]) -> Sequence[tiff.Page]:
    """Makes each channel a page of its own."""
    if any(page.planes_are_rows for page in pages):
        return pages
    return [tiff.Page((plane,)) for page in pages for plane in page.planes]


def _copy_pages(path: Path, pages: Sequence[tiff.Page]) -> List[Path]:
    """Returns a cached file for each page, with a name that shows where it came from."""
    name = path.name[-_MAX_NAME_LENGTH:]
    key = files.digest_of(files.digest_input(path), name, len(pages))
    folder = files.cache_path("pages", key, "")
    copies = [folder / f"{name} page {number}.tif" for number in range(len(pages))]

    def write() -> None:
        for page, copy in zip(pages, copies):
            with image_files.reading(path) as stream, tiff.open_file(stream) as file:
                raster = tiff.TiffRaster(file, page)
                images.check_size(path, raster.size)
                content = raster.as_file()
            with files.replacing(copy, durable=False) as temporary:
                temporary.write_bytes(content)

    cache.ensure_files("stacks", key, write, lambda: copies)
    return copies


def _with_paths(value: Any, new_paths: Mapping[Path, Path]) -> Any:
    """Copies a label, or one of its fields, with other files in place of its own."""
    if isinstance(value, Path):
        return new_paths.get(value, value)
    if type(value) is tuple:
        return tuple(_with_paths(member, new_paths) for member in value)
    if isinstance(value, spec.Label) and dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
        fields = {name: _with_paths(getattr(value, name), new_paths) for name in names}
        return dataclasses.replace(cast(Any, value), **fields)
    return value
