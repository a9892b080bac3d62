"""The patch that each site ended up with, so that it can be fitted again in another way."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold.fit import Fit
from torchmanifold.geometry.patches import Fitter, overwritten
from torchmanifold.search import Sites


class Plan(NamedTuple):
    fitter: Fitter  # holds the inliers
    sizes: Tensor  # at each site
    degrees: Tensor

    def redo(
        self, sites: Sites, fit: Fit, chosen: Tensor, refit: Callable[[Sites, Fit, int, int], Fit]
    ) -> Fit:
        """``fit``, with ``chosen`` sites updated by ``refit(queries, their fit, k, degree)``."""
        updated = fit
        for degree in self.degrees[chosen].unique().tolist():
            alike = chosen & (self.degrees == degree)
            for k in self.sizes[alike].unique().tolist():
                rows = torch.nonzero(alike & (self.sizes == k))[:, 0]
                own = {name: part[rows] for name, part in fit.items()}
                updated = overwritten(updated, rows, refit(sites.subset(rows), own, k, degree))
        return updated
