"""Choose the neighbourhood size and the degree from the data, by Lepski's rule.

A wider patch averages more noise and bends less freely. The rule climbs a ladder of sizes until
the estimates at two of them differ by more than noise explains.
"""

import itertools
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from torchmanifold._math import matmul, safe_divide
from torchmanifold.fit import Fit, coefficient_count
from torchmanifold.geometry import segments
from torchmanifold.geometry.patches import fit_at, noise_variance, rounding_variance
from torchmanifold.search import Sites

Target = Literal["tangents", "curvature"]

_PROBES = 200
_LARGEST_K = 2200
_THIN = 0.5  # a patch whose noise exceeds this share of its spread is a ball of noise
_BIAS = 4.0  # squared differences, or residual growth, beyond this multiple of noise are bias
_GROWTH = 8  # rungs that a point may climb above its cloud's to find a valid fit
_PROBE_FIELDS = ("frames", "form", "radius", "eigenvalues", "misfit", "tilt_gain", "form_gain")


class Scale(NamedTuple):
    """The choice for each cloud, with one more entry for dead sites."""

    degree: Tensor
    rung: Tensor
    lowest: Tensor  # the first rung whose patches are thin
    noise: Tensor  # the variance along one normal direction
    resolved: Tensor  # whether patches are thin at any rung
    spans: Tensor  # whether any neighbourhood spans the dimension
    error: Tensor  # the mean standard error at the chosen rung


def size_at(rung: int) -> int:
    return 1 + round(6 * 2 ** (rung / 2))


def cloud_sizes(scale: Scale) -> Tensor:
    return scale.rung.new_tensor([size_at(rung) for rung in scale.rung.tolist()])


def default_degrees(dim: int) -> tuple[int, ...]:
    return (2, 4) if dim <= 3 else (2,)


@torch.no_grad()
def choose_scale(sites: Sites, dim: int, degrees: tuple[int, ...], target: Target) -> Scale:
    """The best rung for each degree, and then the degree with the smallest standard error."""
    probes = sites.subset(segments.sample(sites, torch.full_like(sites.sizes, _PROBES)))
    best = _climb(sites, probes, dim, degrees[0], target)
    for degree in degrees[1:]:
        other = _climb(sites, probes, dim, degree, target)
        better = other.resolved & (~best.resolved | (other.error < best.error))
        best = where_better(better & has_room(sites, dim, degree), other, best)
    return best


def where_better(better: Tensor, other: Scale, best: Scale) -> Scale:
    return Scale._make(torch.where(better, *pair) for pair in zip(other, best, strict=True))


def has_room(sites: Sites, dim: int, degree: int) -> Tensor:
    """Whether each cloud holds the three rungs that the rule needs to compare."""
    return sites.bounds.diff() >= 2 * size_at(_first_rung(dim, degree) + 2)


def fit_at_scale(
    sites: Sites, queries: Sites, dim: int, scale: Scale, fields: tuple[str, ...]
) -> Fit:
    """Patches at each cloud's scale.

    A point steps down while its residuals are too large for the cloud's noise, and up while its
    neighbours do not determine a patch.
    """
    fields = tuple(dict.fromkeys((*fields, "radius", "misfit", "freedom")))
    degrees, start, lowest, noise = (part[queries.ids] for part in scale[:4])
    rungs, pending = start.clone(), scale.spans[queries.ids]
    empty = queries.subset(queries.ids[:0])
    blank = fit_at(sites, empty, dim, size_at(_first_rung(dim, 2)), 2, fields)
    # Starting from an empty sum keeps the result in the graph even if no point gets a fit.
    fit = {
        name: part.sum(0).to(part).expand(len(queries), *part.shape[1:]).clone()
        for name, part in blank.items()
    }
    available = sites.bounds.diff()[queries.ids]
    while pending.any():
        degree = int(degrees[pending][0])
        rung = int(rungs[pending & (degrees == degree)].max())
        chosen = (pending & (degrees == degree) & (rungs == rung)).nonzero()[:, 0]
        asked = queries if len(chosen) == len(queries) else queries.subset(chosen)
        trial = fit_at(sites, asked, dim, size_at(rung), degree, fields)
        valid, had_fit = trial["valid"], fit["valid"][chosen]
        for name, part in trial.items():
            fit[name][chosen[valid]] = part[valid]

        allowed = noise[chosen] * (1.2 + 4 * safe_divide(valid * 2.0, trial["freedom"]).sqrt())
        down = valid & (noise_variance(trial) > allowed) & (rung > lowest[chosen])
        down &= rung <= start[chosen]
        up = ~valid & ~had_fit & (rung < start[chosen] + _GROWTH)
        up &= size_at(rung) < available[chosen]
        rungs[chosen] += 2 * up.long() - down.long()
        pending[chosen] = up | down
    return fit


def _first_rung(dim: int, degree: int) -> int:
    return next(j for j in itertools.count() if size_at(j) > 1.5 * coefficient_count(dim, degree))


def _climb(sites: Sites, probes: Sites, dim: int, degree: int, target: Target) -> Scale:
    first, sizes = _first_rung(dim, degree), sites.bounds.diff()
    gain_of = _tilt_gain if target == "tangents" or degree == 1 else _form_gain
    gap_between = _tangent_gap if gain_of is _tilt_gain else _form_gap
    codimension = sites.points.shape[1] - dim
    everywhere = torch.ones_like(probes.ids, dtype=torch.bool)
    rounding = segments.median(probes, rounding_variance(probes.points), everywhere).double() / 4
    lowest, chosen, top = (torch.full_like(sizes, fill) for fill in (-1, -1, 0))
    spanning = torch.full_like(sizes, -1)
    fits: list[Fit] = []
    noises: list[Tensor] = []
    errors: list[Tensor] = []

    for step in itertools.count():
        k = size_at(first + step)
        # A patch may cover half of its cloud, or all of it if no smaller one spans the dimension.
        usable = (2 * k <= sizes) | ((spanning < 0) & (size_at(first + step - 1) < sizes))
        usable &= chosen < 0
        if step and (k > _LARGEST_K or not usable.any()):
            break
        top[usable] = step
        fit = fit_at(sites, probes, dim, k, degree, _PROBE_FIELDS)
        valid = fit["valid"]
        fit = {name: part if name == "valid" else part.double() for name, part in fit.items()}
        fits = [*fits[-2:], fit]
        variance = noise_variance(fit)
        noises.append(torch.maximum(segments.median(probes, variance, valid), rounding))
        errors.append(segments.mean(probes, (variance * gain_of(fit)).sqrt(), valid))

        share_valid = segments.mean(probes, valid.double(), everywhere)
        spanning[(spanning < 0) & (share_valid > 0)] = step
        thickness = safe_divide(variance, fit["eigenvalues"][:, :dim].mean(1)).sqrt()
        thin = (share_valid > 0.5) & (segments.median(probes, thickness, valid) < _THIN)
        lowest[usable & (lowest < 0) & thin] = step
        if step >= 2:
            expected = codimension * noises[-3][probes.ids] * gain_of(fits[0])
            excess = safe_divide(gap_between(fits[0], fit), expected).clamp_max(25)
            biased = segments.mean(probes, excess, fits[0]["valid"] & valid) > _BIAS
            biased |= noises[-2] > _BIAS * noises[-3]
            biased |= errors[-3] == 0  # an exact fit: nothing is left to average
            chosen[usable & biased & (lowest >= 0) & (lowest <= step - 2)] = step - 2

    resolved = lowest >= 0
    lowest = torch.where(resolved, lowest, spanning.clamp_min(0))
    chosen = torch.where(chosen >= 0, chosen, torch.maximum(lowest, top - 1))
    noise, error = (torch.stack(table).gather(0, chosen[None])[0] for table in (noises, errors))
    degrees = torch.full_like(sizes, degree)
    return Scale(degrees, first + chosen, first + lowest, noise, resolved, spanning >= 0, error)


def _tilt_gain(fit: Fit) -> Tensor:
    return safe_divide(fit["tilt_gain"], fit["radius"] ** 2)


def _form_gain(fit: Fit) -> Tensor:
    return safe_divide(fit["form_gain"], fit["radius"] ** 4)


def _tangent_gap(a: Fit, b: Fit) -> Tensor:
    across = a["frames"] - matmul(b["frames"], matmul(b["frames"].mT, a["frames"]))
    return across.square().sum((1, 2))


def _form_gap(a: Fit, b: Fit) -> Tensor:
    turn = matmul(a["frames"].mT, b["frames"])
    turn = 1.5 * turn - 0.5 * matmul(turn, matmul(turn.mT, turn))  # a step to the nearest rotation
    moved = torch.einsum("nia,nijx,njb->nabx", turn, a["form"], turn)
    return (moved - b["form"]).square().sum((1, 2, 3))
