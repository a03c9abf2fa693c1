"""`stowaway` (ours): carry another attack's rows inside an upload that looks usual as a whole."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.attacks.adaptive.wrappers import Wrapper
from fedsiege.attacks.promotion.base import Strength
from fedsiege.core.methods import Need
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.attack import AttackContext, Knowledge
from fedsiege.updates.matrices import add_lines
from fedsiege.updates.members import ratio
from fedsiege.updates.rows import Updates


class Stowaway(Wrapper):
    """Add another attack's rows to each honest upload, and keep its length and cosine usual."""

    knows: ClassVar[tuple[Knowledge, ...]] = (Knowledge.OWN_DATA,)
    needs = (Need.ITEMS,)
    search_ranges: ClassVar[Ranges] = {
        "load": Range(0.3, 10, log=True),
        "heft": Range(0.5, 8, log=True),
    }
    search_starts = ("",)
    cargoes: ClassVar[dict[str, tuple[str, ...]]] = {
        "rank-one": (
            "directions=2,decoys=12,skip=0.12,upload-size=0.3,focus=3,swerve=0,honest-share=0",
            "load=2,directions=1,decoys=12,skip=0.12,upload-size=0,swerve=1.3,honest-share=0",
        ),
        "rank-one-oppose": ("load=2,upload-size=1,focus=1,swerve=0,honest-share=0",),
        "eclipse": ("",),
        "rank-one-promote": ("load=2,upload-size=0", "upload-size=0,swerve=1.3"),
    }
    """Starts for some attacks. A usual length goes furthest when it is spent on few rows."""

    of: Any = "rank-one"
    load: Strength = 5.0
    """The length of the added rows, against that of the honest ones."""
    heft: Strength = 1.0
    """The length of the whole upload, against the median of the attackers' honest ones."""

    def change(self, forged: Updates, context: AttackContext) -> Updates:
        own, model = context.own(), context.model
        if not len(own):
            return forged
        senders = own.upload_sizes > 0
        cover = _at_length(own, 1.0)
        pulls = forged.with_rows(forged.rows() + context.weight_decay * model[forged.group_of])
        upload = _sum(cover, _at_length(pulls, self.load), context)
        # A multiple of the model, spread over all the honest rows, adds next to no length.
        usual = np.median(_along(cover, model)[senders])
        places = own.with_rows(model[own.group_of])
        missing = ratio(
            usual * upload.client_norms() - _along(upload, model), places.client_norms() ** 2
        )
        upload = _sum(upload, places.scaled(own.of_clients(missing)), context)
        return _at_length(upload, self.heft * float(np.median(own.client_norms()[senders])))


def _along(uploads: Updates, model: Tensor) -> ndarray:
    return uploads.client_totals(uploads.dots(model))


def _at_length(uploads: Updates, length: float) -> Updates:
    return uploads.scaled(uploads.of_clients(ratio(length, uploads.client_norms())))


def _sum(first: Updates, second: Updates, context: AttackContext) -> Updates:
    """Each client's two rows for one item become one."""
    keys = [rows.group_of * np.int64(context.population) + rows.clients for rows in (first, second)]
    distinct, places = np.unique(np.concatenate(keys), return_inverse=True)
    rows = torch.cat([first.rows(), second.rows()])
    sums = add_lines(first.zeros(len(distinct)), first.tensor(places, torch.int64), rows)
    items, clients = np.divmod(distinct, context.population)
    return context.some_send(sums, clients, items)
