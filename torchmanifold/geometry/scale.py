"""Choose the neighbourhood size and the degree from the data, by Lepski's rule.

A wider patch averages more noise and bends less freely. The rule climbs a ladder of sizes until
the estimates at two of them differ by more than noise explains.
"""

import functools
import itertools
from typing import Literal

import torch
from torch import Tensor

from torchmanifold._math import matmul, safe_divide
from torchmanifold.fit import Fit
from torchmanifold.geometry import segments
from torchmanifold.geometry.ladder import LARGEST_K, THIN, Scale, first_rung, has_room, size_at
from torchmanifold.geometry.patches import noise_variance, rounding_variance, thickness
from torchmanifold.geometry.survey import Survey
from torchmanifold.search import nearest

Target = Literal["tangents", "curvature"]

_PROBES = 200
_BIAS = 4.0  # squared differences, or residual growth, beyond this multiple of noise are bias
_FAVOUR = 1.4  # a higher degree may be this much noisier, since it is less biased
_PROBE_FIELDS = ("frames", "form", "radius", "eigenvalues", "misfit", "tilt_gain", "form_gain")


def default_degrees(dim: int) -> tuple[int, ...]:
    return (2, 4) if dim <= 3 else (2,)


class Probes:
    """The points of each cloud that the rule is averaged over. Degrees share their searches."""

    def __init__(self, survey: Survey) -> None:
        self.fitter = fitter = survey.inliers
        positions = fitter.sample(torch.full_like(fitter.sites.sizes, _PROBES))
        self.sites = fitter.sites.subset(positions)
        self.noisiness = survey.noisiness[survey.positions[positions]]
        self._neighbours = functools.cache(
            functools.partial(nearest, fitter.sites, queries=self.sites)
        )

    def fit(self, k: int, degree: int) -> Fit:
        fit = self.fitter.through(self._neighbours(k), self.sites, degree, _PROBE_FIELDS)
        return {name: part if name == "valid" else part.double() for name, part in fit.items()}


def choose_scale(survey: Survey, degrees: tuple[int, ...], target: Target) -> Scale:
    """The best rung for each degree, and then the degree with the smallest standard error."""
    probes = Probes(survey)
    best = climb(probes, degrees[0], target)
    for degree in degrees[1:]:
        other = climb(probes, degree, target)
        better = other.resolved & (~best.resolved | (other.error < _FAVOUR * best.error))
        best = other.where(
            better & has_room(survey.inliers.sites, survey.inliers.dim, degree), best
        )
    return best


@torch.no_grad()
def climb(probing: Probes, degree: int, target: Target) -> Scale:
    """The best rung for one degree."""
    sites, dim, probes = probing.fitter.sites, probing.fitter.dim, probing.sites
    first, sizes = first_rung(dim, degree), sites.bounds.diff()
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
        if step and (k > LARGEST_K or not usable.any()):
            break
        top[usable] = step
        fit = probing.fit(k, degree)
        valid = fit["valid"]
        fits = [*fits[-2:], fit]
        variance = noise_variance(fit)
        noises.append(torch.maximum(segments.median(probes, variance, valid), rounding))
        errors.append(segments.mean(probes, (variance * gain_of(fit)).sqrt(), valid))

        share_valid = segments.mean(probes, valid.double(), everywhere)
        spanning[(spanning < 0) & (share_valid > 0)] = step
        typical = segments.median(probes, thickness(fit, dim), valid)
        thin = (share_valid > 0.5) & (typical < THIN)
        lowest[usable & (lowest < 0) & thin] = step
        if step >= 2:
            noisier = torch.minimum(
                noises[-3][probes.ids] * probing.noisiness, noise_variance(fits[0])
            )
            expected = (
                codimension * torch.maximum(noises[-3][probes.ids], noisier) * gain_of(fits[0])
            )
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
