"""Say what a source holds, as plain values that print as a table or as JSON."""

from typing import Any

import numpy as np

from fedsiege.core.errors import InputError
from fedsiege.datasets.cache import cache_folder, is_cached
from fedsiege.datasets.catalogue import CATALOGUE
from fedsiege.datasets.images import Images, load_images
from fedsiege.datasets.interactions import Interactions
from fedsiege.datasets.load import load_interactions
from fedsiege.datasets.options import ReadOptions
from fedsiege.datasets.sources import locate


def named_sets() -> dict[str, Any]:
    """The cache folder, and each named data set with whether it is ready offline."""
    return {
        "cache": str(cache_folder()),
        "datasets": [
            {
                "name": name,
                "kind": entry.kind,
                "about": entry.about,
                "built_in": not entry.downloads,
                "cached": is_cached(name),
            }
            for name, entry in CATALOGUE.items()
        ],
    }


def summarise(source: Any, options: ReadOptions, image_size: int | None = None) -> dict[str, Any]:
    """Load `source`, whichever kind it is, and count what was read."""
    if locate(source).kind == "interactions":
        if image_size:
            raise InputError(f"{source} holds interactions, and --image-size is for images")
        return _of_interactions(load_interactions(source, options))
    if options != ReadOptions(holdout=options.holdout):
        raise InputError(f"{source} holds images, and these options are for interactions")
    return _of_images(load_images(source, options.holdout, image_size))


def _of_interactions(data: Interactions) -> dict[str, Any]:
    held = np.diff(data.test_offsets)
    per_user = np.diff(data.offsets) + held
    per_item = data.degrees() + np.bincount(data.test, minlength=data.items)
    return {
        "name": data.name,
        "kind": "interactions",
        "columns": data.columns,
        "rows": data.interactions + sum(data.notes.values()),
        "left_out": data.notes,
        "users": data.users,
        "items": data.items,
        "interactions": data.interactions,
        "train": len(data.train),
        "test": len(data.test),
        "split": data.split,
        "users_without_test": int((held == 0).sum()),
        "items_per_user": _spread(per_user),
        "users_per_item": _spread(per_item),
        "first_users": data.user_ids[:3].tolist(),
        "first_items": data.item_ids[:3].tolist(),
    }


def _of_images(data: Images) -> dict[str, Any]:
    return {
        "name": data.name,
        "kind": "images",
        "train": len(data.train_y),
        "test": len(data.test_y),
        "split": data.split,
        "shape": dict(zip(("channels", "height", "width"), data.train_x.shape[1:], strict=True)),
        "classes": data.classes,
        "train_per_class": _spread(np.bincount(data.train_y, minlength=data.classes)),
        "first_classes": list(data.class_names[:10]),
    }


def _spread(counts: np.ndarray) -> dict[str, int]:
    return {"min": int(counts.min()), "median": int(np.median(counts)), "max": int(counts.max())}
