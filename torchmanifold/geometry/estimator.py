"""Samples that are ready to give their geometry at any points."""

import torch
from torch import Tensor

from torchmanifold._cloud import Cloud
from torchmanifold._math import take_or
from torchmanifold.fit import Fit
from torchmanifold.geometry import segments
from torchmanifold.geometry.adaptive import fit_at_scale
from torchmanifold.geometry.checks import fixed_scale
from torchmanifold.geometry.orientation import orient_normals
from torchmanifold.geometry.patches import Fitter
from torchmanifold.geometry.plan import Plan
from torchmanifold.geometry.result import Geometry
from torchmanifold.geometry.scale import Target, choose_scale, degrees_to_try
from torchmanifold.geometry.survey import survey
from torchmanifold.search import Arranged, Groups, Sites, nearest


class Estimator:
    """Without ``k``, it finds the outliers and chooses the scale, once."""

    def __init__(
        self,
        sites: Sites,
        dim: int,
        k: int | None,
        degree: int | None,
        target: Target = "curvature",
    ) -> None:
        self.sites, self.dim, self._curved = sites, dim, degree != 1
        self.k, self.degree = fixed_scale(dim, k, degree)
        self._chosen = None
        if k is None:
            degrees, surveyed = degrees_to_try(dim, degree), survey(sites, dim)
            self._chosen = surveyed, choose_scale(surveyed, degrees, target)

    def plan(self, queries: Sites) -> Plan:
        """At the fixed scale."""
        ids = queries.ids
        sizes, degrees = (ids.new_full((), x).expand_as(ids) for x in (self.k, self.degree))
        return Plan(Fitter(self.sites, self.dim), sizes, degrees)

    def fit(self, queries: Sites, fields: tuple[str, ...], *, own: bool) -> tuple[Fit, Plan]:
        """``own`` says that the queries are the samples."""
        if self._chosen is None:
            plan = self.plan(queries)
            return plan.fitter.exact(queries, self.k, self.degree, fields), plan
        surveyed, scale = self._chosen
        noisiness = surveyed.noisiness
        if not own:
            noisiness = take_or(noisiness, nearest(self.sites, 1, queries)[:, 0], 0)
        fit = fit_at_scale(surveyed, scale, queries, noisiness, fields, shared=True)
        if own:
            fit["outlier"] = (queries.ids < queries.count).index_fill(0, surveyed.positions, False)
        return fit, Plan(surveyed.inliers, fit.pop("size"), scale.degree[queries.ids])

    def geometry(
        self, cloud: Cloud, arranged: Arranged, fields: tuple[str, ...], *, own: bool = True
    ) -> Geometry:
        fit, plan = self.fit(arranged.sites, fields, own=own)
        if self._chosen is None:
            each = (cloud.ids.new_full(cloud.cloud_shape, x) for x in (self.k, self.degree))
        else:
            scale = self._chosen[1]
            each = (cloud.per_cloud(part[:-1]) for part in (scale.sizes, scale.degree))
        k, degree = each
        return Geometry(self.dim, k, degree, cloud, arranged, fit, plan, self._curved)

    def geometry_in(
        self, groups: Groups, cloud: Cloud, arranged: Arranged, fields: tuple[str, ...]
    ) -> Geometry:
        """The same through given neighbourhoods, of any sizes."""
        fitter, queries = Fitter(self.sites, self.dim), arranged.sites
        fits, places = [], []
        for rows, index in groups:
            spare = max(0, self.k - index.shape[1])  # a fit needs room for its coefficients
            index = torch.nn.functional.pad(index, (0, spare), value=-1)
            fit = fitter.through(index, queries.subset(rows), self.degree, fields)
            fits.append(fit | {"size": (index >= 0).sum(1)})
            places.append(rows)
        order = torch.cat(places).argsort()
        fit = {name: torch.cat([part[name] for part in fits])[order] for name in fits[0]}
        plan = Plan(fitter, fit.pop("size"), torch.full_like(order, self.degree))
        k = cloud.per_cloud(segments.median(queries, plan.sizes, queries.ids < queries.count)[:-1])
        degree = torch.full_like(k, self.degree)
        return Geometry(self.dim, k, degree, cloud, arranged, fit, plan, self._curved)

    @torch.no_grad()
    def inward(self, queries: Sites, normals: Tensor) -> Tensor:
        """Which normals point against the samples' own outward ones."""
        fit = self.fit(self.sites, ("normal", "offset", "radius"), own=True)[0]
        if not fit["valid"].any():
            return queries.ids < 0
        outward = fit["normal"] * (1 - 2 * orient_normals(self.sites, fit, None)[:, None].long())
        guides = nearest(self.sites.subset(fit["valid"]), 1, queries)[:, 0]
        return (outward[fit["valid"]][guides] * normals).sum(1) < 0
