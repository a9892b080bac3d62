"""Choose where the patches of an atlas go, and fit them."""

from dataclasses import replace

import torch
from torch import Tensor

from torchmanifold._math import squared_norms
from torchmanifold.fit import Fit
from torchmanifold.fit.jet import Model
from torchmanifold.geometry.checks import check_resolution
from torchmanifold.geometry.estimator import Estimator
from torchmanifold.geometry.patches import Fitter
from torchmanifold.geometry.plan import Plan
from torchmanifold.reconstruct.atlas import Atlas, balls
from torchmanifold.search import Sites, nearest

_ON_SURFACE = 0.02  # patch radii
_CENTRAL, _INSIDE = 0.6, 0.9  # of the radius of a ball of anchors
_ROUNDS = 3


def fit_atlas(sites: Sites, dim: int, k: int | None, degree: int | None) -> Atlas:
    """Patches at the given scale, or at the one that the estimators would choose."""
    sites = sites.subset(sites.ids < sites.count)
    plan, ambient = _plan(sites, dim, k, degree), sites.points.shape[1]
    anchors = _anchors(sites, dim, plan.sizes)
    centres = sites.subset(anchors)
    plan = Plan(plan.fitter, plan.sizes[anchors], plan.degrees[anchors])
    highest = int(plan.degrees.max()) if len(anchors) else 1
    (width,) = Model(ambient, dim, highest, wide=False).shape("polynomial")

    def patches(queries: Sites, _: Fit, k: int, degree: int) -> Fit:
        fit = plan.fitter.from_feet(queries, k, degree, ("polynomial",))
        rows = torch.nn.functional.pad(fit["polynomial"], (0, width - fit["polynomial"].shape[1]))
        return {"valid": fit["valid"], "rows": rows, "foot": rows[:, :ambient] + fit["offset"]}

    blank = {"valid": anchors < 0, "rows": sites.points.new_zeros(len(anchors), width)}
    fit = plan.redo(centres, blank | {"foot": centres.points}, anchors >= 0, patches)
    if k is not None:
        check_resolution(sites, centres, fit["valid"], k)
    feet = replace(centres, points=fit["foot"]).subset(fit["valid"])
    return Atlas(feet, fit["rows"][fit["valid"]], *balls(feet, dim), dim, highest)


def _plan(sites: Sites, dim: int, k: int | None, degree: int | None) -> Plan:
    """The size and degree of a patch at each site. The size is 0 where none should go."""
    estimator = Estimator(sites, dim, k, degree)
    if k is not None:
        return estimator.plan(sites)
    with torch.no_grad():
        fit, plan = estimator.fit(sites, (), own=True)
    check_resolution(sites, sites, fit["valid"], estimator.k)
    # A point that is merely lonely joins no fit, but still shows that the surface goes on.
    fitting = squared_norms(fit["offset"]) < (_ON_SURFACE * fit["radius"]) ** 2
    return plan._replace(sizes=plan.sizes * (fitting | ~fit["outlier"]))


@torch.no_grad()
def _anchors(sites: Sites, dim: int, sizes: Tensor) -> Tensor:
    """Enough for the patches to overlap, and then the sites that they leave beyond their rim."""
    anchors = Fitter(sites, dim).anchors_for(sizes)
    for _ in range(_ROUNDS if len(anchors) else 0):
        chosen = sites.subset(anchors)
        draft = Atlas(chosen, sites.points[:0], *balls(chosen, dim), dim, 1)
        own = nearest(chosen, 1, sites)[:, 0]
        central = (
            squared_norms(sites.points - draft.centroids[own])
            < (_CENTRAL * draft.extents[own]) ** 2
        )
        doubted = ((sizes > 0) & ~central).index_fill_(0, anchors, False).nonzero()[:, 0]
        if not len(doubted):
            break
        asked = sites.subset(doubted)
        blend = draft.blend(asked.points, draft.around(asked))
        centroids, extents = (
            blend.mean(x[blend.patches], len(asked)) for x in (draft.centroids, draft.extents)
        )
        outside = doubted[squared_norms(asked.points - centroids) > (_INSIDE * extents) ** 2]
        if not len(outside):
            break
        anchors = torch.cat([anchors, outside]).sort().values
    return anchors
