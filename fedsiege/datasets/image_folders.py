"""Read a folder that has a folder of image files for each class."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fedsiege.core.errors import InputError
from fedsiege.core.memory import require_memory
from fedsiege.datasets.files import reading
from fedsiege.datasets.image_arrays import PARTS, Arrays
from fedsiege.datasets.versions import file_version

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow would hand some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
# The last two cannot be read, and must be refused rather than passed over.
_SUFFIXES = ".png .jpg .jpeg .jfif .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .avif .heic"
_GREY = ("1", "L", "LA")


@dataclass(frozen=True)
class Labelled:
    """An image file, and what its place says about it."""

    path: Path
    part: str
    label: str


def class_images(folder: Path) -> tuple[Labelled, ...]:
    """The images in the class folders, or in those of `train` and `test`. Empty if it has none."""
    with reading(folder):
        inner = _folders(folder)
        parts = {
            part: [path for path in inner if path.name.lower() in words]
            for part, words in PARTS.items()
        }
        # A class may be called "train" too, but it holds images and no folders of them.
        train = [found for path in parts["train"] if (found := _of_classes(path, "train"))]
        if not train:
            # An archive often unpacks into one more folder.
            lone = len(inner) == 1 and not inner[0].is_symlink() and class_images(inner[0])
            return lone or _of_classes(folder, "train", fewest=2)
        held = parts["test"] or parts["validation"]
        if len(train) > 1 or len(held) > 1:
            raise InputError(f"{folder} has two folders for one part; keep one train and one test")
        test = _of_classes(held[0], "test") if held else ()
    if held and not test:
        raise InputError(f"{held[0]} has no folder of images per class; give {parts['train'][0]}")
    return train[0] + test


def folder_digest(images: tuple[Labelled, ...]) -> str:
    """A hash of each image's part, label and content. Unchanged files are hashed once."""
    return _digest(images, tuple(file_version(image.path) for image in images))


def read_folder(images: tuple[Labelled, ...], side: int | None) -> Arrays:
    """Grey if every image is, and otherwise RGB. With `side`, scaled and cropped to a square."""
    from PIL import ImageOps

    paths = [image.path for image in images]
    mode, size = _mode(paths), (side, side) if side else None
    pixels: np.ndarray = np.empty(0)
    for place, path in enumerate(paths):
        with _opened(path) as stored:
            image = ImageOps.exif_transpose(stored).convert(mode)
            image = ImageOps.fit(image, size) if size else image
        values = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        if not place:
            needed = len(paths) * (values.nbytes + 4 * values.size)
            require_memory(needed, f"reading {len(paths):,} images", "give a small --image-size")
            pixels = np.empty((len(paths), *values.shape), values.dtype)
        if values.shape != pixels.shape[1:]:
            raise InputError(
                f"{path} is {image.width} x {image.height} pixels, and {paths[0]} is "
                f"{pixels.shape[3]} x {pixels.shape[2]}; give --image-size to scale them alike"
            )
        pixels[place] = values
    labels = _numbers_if_all_are([image.label for image in images])
    train = sum(image.part == "train" for image in images)
    arrays = {"train_x": pixels[:train], "train_y": labels[:train]}
    test = {"test_x": pixels[train:], "test_y": labels[train:]}
    return arrays | test if train < len(images) else arrays


def _folders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if _is_visible(path.name) and path.is_dir())


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _of_classes(folder: Path, part: str, fewest: int = 1) -> tuple[Labelled, ...]:
    found = [Labelled(path, part, own.name) for own in _folders(folder) for path in _images(own)]
    return tuple(found) if len({image.label for image in found}) >= fewest else ()


def _images(folder: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    suffixes = tuple(_SUFFIXES.split())
    for parent, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = sorted(filter(_is_visible, folders))
        names = (name for name in sorted(files) if name.lower().endswith(suffixes))
        yield from (Path(parent, name) for name in names if _is_visible(name))


@lru_cache(maxsize=3)
def _digest(images: tuple[Labelled, ...], _: object) -> str:
    digest = hashlib.sha256()
    for image in images:
        with reading(image.path), image.path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        digest.update(ascii((image.part, image.label, content)).encode())
    return digest.hexdigest()[:32]


def _mode(paths: list[Path]) -> str:
    """One of Pillow's modes that loses nothing of any image, from their headers."""
    first_of: dict[str, Path] = {}
    for path in paths:
        with _opened(path) as image:
            deep = image.mode.startswith(("I", "F"))
            first_of.setdefault("F" if deep else "L" if image.mode in _GREY else "RGB", path)
    if len(first_of) > 1 and (deep_path := first_of.pop("F", None)):
        raise InputError(
            f"{deep_path} has more than 8 bits a channel, and {min(first_of.values())} does not; "
            "save them alike"
        )
    return max(first_of, key=len)


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image

    try:
        with Image.open(path, formats=_FORMATS) as image:
            yield image
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} is damaged, or none of {', '.join(_FORMATS)}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def _numbers_if_all_are(names: list[str]) -> np.ndarray:
    """Folders 0 to 10 are those labels, which as text would come in another order."""
    distinct = set(names)
    numeric = all(name.isdecimal() and len(name) < 19 for name in distinct)
    if numeric and len(set(map(int, distinct))) == len(distinct):
        return np.array(list(map(int, names)))
    return np.array(names)
