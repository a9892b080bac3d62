"""Signs that a sample cannot resolve the reach that it gave."""

import enum

import torch
from torch import Tensor

from torchmanifold._math import safe_divide
from torchmanifold.fit import Fit
from torchmanifold.geometry import segments
from torchmanifold.geometry.errors import widened
from torchmanifold.geometry.patches import noise_variance
from torchmanifold.geometry.plan import Plan
from torchmanifold.geometry.reach.bending import bending_bound, bending_fields
from torchmanifold.search import Sites, nearest

_WIDEST = 2.0  # patch radii, in reaches: a wider one smooths over what it should measure
_NOISIEST = 0.12  # in reaches
_UNSETTLED = 0.22  # the share of the curvature that the patches' width is estimated to hide
_PEAKS = 8  # anchors that are fitted again to see that
_MISFIT = 25.0  # times the typical residual variance
_TIGHTER = 1.25
_WITNESSES = 3  # patches: one may just have met an outlier
_FAINT = 2.0  # the curvature, over what its margin leaves of it
_BENT = 0.3  # in radians over a radius: such patches are not flat, whatever their margin
_TWO_VALUED = 2.2  # kurtosis: noise of any shape gives 2.5 or more, and two clean sheets 1


class Doubt(enum.IntEnum):
    NONE = 0
    NO_PATCH = enum.auto()
    THICK = enum.auto()
    LAYERED = enum.auto()
    SHARP = enum.auto()
    NOISY = enum.auto()
    UNSETTLED = enum.auto()
    FAINT = enum.auto()


MESSAGES = {
    Doubt.NO_PATCH: "no point has enough distinct neighbours to span the dimension",
    Doubt.THICK: "the noise is as thick as the patches at every scale",
    Doubt.LAYERED: "the points lie on two sheets that are too close for the patches to part",
    Doubt.SHARP: "the tightest feature is smaller than the patches: a corner, a crossing, "
    "or too few points",
    Doubt.NOISY: "the noise is over a tenth of the reach, and may have merged two sheets",
    Doubt.UNSETTLED: "the curvature still grows as the patches shrink: a corner, or too few "
    "points for the dimension",
    Doubt.FAINT: "the curvature barely stands out from the noise: the cloud is flat or too sparse",
}


@torch.no_grad()
def find_doubts(
    feet: Sites, fit: Fit, plan: Plan, bending: Tensor, facing: Tensor, thin: Tensor
) -> Tensor:
    """The first ``Doubt`` that holds for each cloud."""
    tightness, variance = torch.maximum(bending, facing), noise_variance(fit)
    tightest = segments.largest(feet, tightness)
    winning = (tightness == tightest[feet.ids]) & (tightness > 0)
    noise = segments.median(feet, variance, fit["valid"])

    # A patch that fits badly gets so wide a margin that it hides what it saw.
    seen = bending_bound(fit, 0.0, plan.degrees, feet.backend)
    hidden = (variance > _MISFIT * noise[feet.ids]) & (seen > _TIGHTER * tightest[feet.ids])
    hidden &= fit["misfit"] > torch.finfo(variance.dtype).eps
    sharp = segments.total(feet, hidden.long()) >= _WITNESSES
    sharp |= segments.largest(feet, fit["radius"] * winning) * tightest > _WIDEST
    curved = segments.largest(feet, bending) > 0.8 * tightest
    unsettled = _smoothed_away(feet, fit, plan, bending, seen) > _UNSETTLED * tightest
    faint = segments.largest(feet, seen * winning) > _FAINT * tightest
    faint |= (tightest == 0) & (segments.median(feet, seen * fit["radius"], fit["valid"]) > _BENT)
    signs = {
        Doubt.THICK: ~thin,
        Doubt.LAYERED: _is_layered(feet, fit["offset"], variance),
        Doubt.SHARP: sharp,
        Doubt.NOISY: noise.sqrt() * tightest > _NOISIEST,
        Doubt.UNSETTLED: curved & unsettled,
        Doubt.FAINT: faint,
    }
    doubts = torch.zeros_like(thin, dtype=torch.long)
    for doubt, holds in reversed(signs.items()):
        doubts[holds] = doubt
    return doubts[:-1]


def _is_layered(feet: Sites, offsets: Tensor, variance: Tensor) -> Tensor:
    """Between two sheets, neighbours stray from the patch equally far, along one line."""
    pairs = nearest(feet, 2).long()
    strays = safe_divide(offsets, variance.sqrt()[:, None])
    products, paired = strays[pairs].prod(1).sum(1), (pairs >= 0).all(1)
    first, second, fourth = (segments.mean(feet, products**p, paired) for p in (1, 2, 4))
    # Bias, unlike a second sheet, puts neighbours on the same side.
    either_side = (first < 0.5 * second.sqrt()) & (second > 0.1)
    return either_side & (fourth < _TWO_VALUED * second.square()) & (feet.bounds.diff() >= 200)


def _smoothed_away(feet: Sites, fit: Fit, plan: Plan, bending: Tensor, seen: Tensor) -> Tensor:
    """What the peak curvature gains when it is extrapolated to patches of no width."""
    dim = plan.fitter.dim
    fields = bending_fields(feet.points.shape[1], dim)

    def bend_wider(queries: Sites, _: Fit, k: int, degree: int) -> Fit:
        wider = plan.fitter.exact(queries, widened(k, dim), degree, fields)
        return {"bend": bending_bound(wider, 0.0, degree, feet.backend)}

    peaks = torch.zeros_like(fit["valid"])
    peaks[segments.top(feet, bending, _PEAKS)] = True
    wider = plan.redo(feet, {"bend": torch.zeros_like(bending)}, peaks, bend_wider)
    peak = segments.largest(feet, bending)
    # Where curvature is level, its highest readings are noise. An isolated peak is real.
    isolated = segments.median(feet, seen, fit["valid"]) < peak / 3
    peak = segments.largest(feet, seen * peaks).where(isolated, peak)
    order = segments.largest(feet, plan.degrees).where(~isolated, 2).clamp_min(2)
    return (peak - segments.largest(feet, wider["bend"])) / (2 ** (order / max(dim, 2)) - 1)
