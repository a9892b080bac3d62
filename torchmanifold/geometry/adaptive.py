"""Fit at each cloud's chosen scale, and adapt it point by point."""

import torch
from torch import Tensor

from torchmanifold._math import safe_divide
from torchmanifold.fit import Fit
from torchmanifold.geometry.edges import sidestep
from torchmanifold.geometry.ladder import DOUBLING, LARGEST_K, THIN, Scale, size_at
from torchmanifold.geometry.patches import noise_variance, overwritten, shakiness, thickness
from torchmanifold.geometry.survey import Survey
from torchmanifold.search import Sites

_LOCAL_SLACK = 2.0  # the survey measures the local noise to about this factor
_FALL = 0.85  # of the residual variance, over one rung
_NOISIER = 4.0  # times the cloud's variance
_HOPELESS = 200.0  # shakiness that no boundary explains
_GROWTH = 4 * DOUBLING  # rungs that a point may climb above its cloud's
_JUDGED = ("offset", "radius", "eigenvalues", "misfit", "freedom", "tilt_gain")


def fit_at_scale(
    survey: Survey,
    scale: Scale,
    queries: Sites,
    noisiness: Tensor,
    fields: tuple[str, ...],
    *,
    shared: bool,
) -> Fit:
    """Patches through the inliers, at each cloud's scale.

    A point steps down while its residuals are too large for the noise. It steps up while its
    neighbours do not determine a patch, or make a ball of noise. With ``shared``, it may read
    another point's patch. The fit also gives each patch's ``size``, and which points stepped
    ``aside`` from an edge.
    """
    fitter = survey.inliers
    fit_with = fitter.shared if shared else fitter.exact
    fields = tuple(dict.fromkeys((*fields, *_JUDGED)))
    degrees, start, lowest, noise = (part[queries.ids] for part in scale[:4])
    rungs, pending = start.clone(), scale.spans[queries.ids]
    # Starting from an empty sum keeps the result in the graph even if no point gets a fit.
    blank = fitter.exact(queries.subset(queries.ids[:0]), 2, 1, fields)
    fit = {
        name: part.sum(0).to(part).expand(len(queries), *part.shape[1:])
        for name, part in blank.items()
    }
    fit |= {"size": torch.zeros_like(rungs), "aside": torch.zeros_like(pending)}
    available = fitter.sites.bounds.diff()[queries.ids]
    previous = queries.points.new_zeros(len(queries))
    while pending.any():
        degree = int(degrees[pending][0])
        rung = int(rungs[pending & (degrees == degree)].max())
        chosen = (pending & (degrees == degree) & (rungs == rung)).nonzero()[:, 0]
        everyone = len(chosen) == len(queries)
        asked = queries if everyone else queries.subset(chosen)
        trial = fit_with(asked, size_at(rung), degree, fields)
        with torch.no_grad():
            allowed = noise[chosen] * (1.2 + 4 * safe_divide(2, trial["freedom"]).sqrt())
            allowed = torch.maximum(allowed, _LOCAL_SLACK * (noise[chosen] * noisiness[chosen]))
        if shared:
            rough = trial["valid"] & (noise_variance(trial) > allowed)
            trial = sidestep(fitter, asked, trial, rough, size_at(rung), degree)
        trial["size"] = torch.full_like(chosen, size_at(rung))
        variance, thick = noise_variance(trial).detach(), thickness(trial, fitter.dim) > THIN
        shaky = shakiness(trial, fitter.dim, size_at(rung), degree) > _HOPELESS
        # Bias falls as a patch shrinks. A moderate excess that does not is noise after all.
        plateau = (variance > _FALL * previous[chosen]) & (variance < _NOISIER * allowed)
        valid = trial["valid"] & ~((rung < start[chosen]) & (plateau | shaky))
        previous[chosen] = variance
        if everyone and valid.all():
            fit |= trial
        else:
            fit = overwritten(fit, chosen[valid], {name: trial[name][valid] for name in trial})

        down = valid & ~shaky & (variance > allowed)
        noisier = scale.resolved[queries.ids[chosen]] & (noisiness[chosen] > _NOISIER)
        up = ~valid | shaky | (~down & noisier & thick & (2 * size_at(rung) <= LARGEST_K))
        down &= (lowest[chosen] <= rung - DOUBLING // 2) & (rung <= start[chosen])
        up &= (start[chosen] <= rung) & (rung < start[chosen] + _GROWTH)
        up &= size_at(rung) < available[chosen]
        rungs[chosen] += DOUBLING * up.long() - DOUBLING // 2 * down.long()
        pending[chosen] = up | down
    return fit
