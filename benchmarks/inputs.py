"""Synthetic files for the section `features`, in sizes that nothing was tuned to."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

import fedsiege

_CLASSES, _PICTURE = 7, (24, 20, 3)


class Size(NamedTuple):
    users: int
    items: int
    interactions: int
    images: int
    clients: int
    defenses: tuple[str, ...]
    attacks: tuple[str, ...]
    seed: int = 0

    @property
    def synthetic(self) -> str:
        counts = f"users={self.users},items={self.items},interactions={self.interactions}"
        return f"synthetic:{counts},seed={self.seed}"


SMALL = Size(310, 470, 9_000, 700, 11, ("mean", "median"), ("gaussian",))
LARGE = Size(
    *(9_100, 4_300, 730_000, 42_000, 130),
    defenses=("mean", "median", "trimmed-mean", "norm", "multikrum", "tailguard"),
    attacks=("gaussian", "sign-flip", "spattack-o-d", "spattack-l-s"),
)


def interaction_files(size: Size, folder: Path) -> dict[str, Path]:
    """Each format's name and its file. The workbook has a twentieth of the rows."""
    rng, count = np.random.default_rng(size.seed), size.interactions
    frame = pd.DataFrame(
        {
            "user": rng.integers(size.users, size=count),
            "item": (size.items * rng.random(count) ** 2).astype(int),
            "rating": rng.integers(1, 6, size=count),
            "timestamp": rng.integers(10**9, 17 * 10**8, size=count),
        }
    )
    frame.to_json(folder / "ratings.jsonl", orient="records", lines=True)
    frame[: count // 20].to_excel(folder / "ratings.xlsx", index=False)

    last = ~frame.duplicated("user", keep="last")
    for part, rows in ("train", frame[~last]), ("test", frame[last]):
        rows.to_csv(folder / f"ncf.{part}.rating", sep="\t", header=False, index=False)
    return {
        "JSON Lines": folder / "ratings.jsonl",
        "Excel": folder / "ratings.xlsx",
        "NCF's split": folder / "ncf",
    }


def _pictures(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.random.default_rng(seed).integers(256, size=(count, *_PICTURE), dtype=np.uint8)
    return pixels, np.arange(count) % _CLASSES


def image_arrays(size: Size, folder: Path) -> Path:
    pixels, labels = _pictures(size.images, size.seed)
    np.savez(folder / "images.npz", x=pixels, y=labels)
    return folder / "images.npz"


def image_folder(size: Size, folder: Path) -> Path:
    """A fifth of the images, as PNG files."""
    for label in range(_CLASSES):
        (folder / "images" / str(label)).mkdir(parents=True)
    for k, (pixels, label) in enumerate(zip(*_pictures(size.images // 5, size.seed), strict=True)):
        Image.fromarray(pixels).save(folder / "images" / str(label) / f"{k}.png")
    return folder / "images"


def sweep(size: Size, folder: Path) -> Path:
    """A finished sweep of tiny runs, with five seeds so that its report has tests to make."""
    grid = {
        "dataset": "synthetic:users=60,items=80",
        "attack": list(size.attacks),
        "defense": list(size.defenses),
        "seed": list(range(5)),
        "rounds": 3,
    }
    fedsiege.sweep(grid, folder / "sweep", jobs=0, progress=False)
    return folder / "sweep"
