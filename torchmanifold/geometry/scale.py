"""Choose the neighbourhood size and the degree from the data.

A wider patch averages more noise and bends less freely. The rule climbs a ladder of sizes, and
estimates the error at each from the fit at the next, until that error has passed its minimum.
"""

import functools
import itertools
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from torchmanifold.fit import Fit
from torchmanifold.geometry import segments
from torchmanifold.geometry.errors import ERROR_FIELDS, squared_errors
from torchmanifold.geometry.ladder import LARGEST_K, SHAKY, THIN, Scale, first_rung, size_at, stride
from torchmanifold.geometry.patches import (
    Fitter,
    noise_variance,
    rounding_variance,
    shakiness,
    thickness,
)
from torchmanifold.search import nearest

Target = Literal["tangents", "curvature"]

_PROBES = 200
_PAST = 1.3  # times the least error: the minimum lies behind
_MISFIT = 4.0  # times its residual variance: so it does here
_CLEARLY = 0.93  # thick patches hide their bias, so a wider one must do this much better
_CRISP = 0.35


def default_degrees(dim: int) -> tuple[int, ...]:
    return (2, 4) if dim <= 3 else (2,)


class _Rung(NamedTuple):
    """The fits of one size at the probes, and their summary for each cloud."""

    fit: Fit
    variance: Tensor  # at each probe
    noise: Tensor
    spans: Tensor
    covers: Tensor  # most neighbourhoods determine their patch well
    sound: Tensor  # and are thin too
    crisp: Tensor  # and by a wide margin


class Probes:
    """The points of each cloud that the rule is averaged over. Degrees share their searches."""

    def __init__(self, fitter: Fitter) -> None:
        self.fitter = fitter
        self.sites = fitter.sites.subset(
            fitter.sample(torch.full_like(fitter.sites.sizes, _PROBES))
        )
        self._rounding = rounding_variance(self.sites.points).double() / 24
        self._neighbours = functools.cache(
            functools.partial(nearest, fitter.sites, queries=self.sites)
        )

    def at(self, k: int, degree: int) -> _Rung:
        probes, dim = self.sites, self.fitter.dim
        fit = self.fitter.through(self._neighbours(k), probes, degree, ERROR_FIELDS)
        fit = {name: part if name == "valid" else part.double() for name, part in fit.items()}
        valid, variance = fit["valid"], torch.maximum(noise_variance(fit), self._rounding)
        count = segments.total(probes, valid.long())

        def mostly(holds: Tensor) -> Tensor:
            return 2 * segments.total(probes, (holds & valid).long()) > probes.bounds.diff()

        covers = mostly(shakiness(fit, dim, k, degree) < SHAKY)
        sound, crisp = (covers & mostly(thickness(fit, dim) < most) for most in (THIN, _CRISP))
        noise = segments.median(probes, variance, valid)
        return _Rung(fit, variance, noise, count > 0, covers, sound, crisp)

    def risk(self, own: _Rung, wider: _Rung, growth: float, degree: int, target: Target) -> Tensor:
        """The mean error of the tangents, or its geometric mean with that of the curvature."""
        errors = squared_errors(own.fit, wider.fit, growth, degree, own.variance)
        tangents, curvature = (
            segments.mean(self.sites, part.sqrt(), own.fit["valid"]) for part in errors
        )
        return tangents if target == "tangents" or degree == 1 else (tangents * curvature).sqrt()


@torch.no_grad()
def choose_scale(fitter: Fitter, degrees: tuple[int, ...], target: Target) -> Scale:
    """The size and the degree with the least expected error."""
    probes = Probes(fitter)
    best = climb(probes, degrees[0], target)
    for degree in degrees[1:]:
        other = climb(probes, degree, target)
        best = other.where(other.risk < best.risk, best)
    return best


@torch.no_grad()
def climb(probes: Probes, degree: int, target: Target) -> Scale:
    """The best rung for one degree."""
    dim, sizes = probes.fitter.dim, probes.fitter.sites.bounds.diff()
    first, step = first_rung(dim, degree), stride(dim)
    own = probes.at(size_at(first), degree)
    chosen, lowest = torch.full_like(sizes, first), torch.full_like(sizes, -1)
    least, noise, spans = torch.full_like(own.noise, torch.inf), own.noise, own.spans
    climbing, covers, sound = sizes > size_at(first), *torch.zeros_like(spans).expand(2, -1)
    before, after, last = least.expand(3, -1)  # the risks beside the chosen rung, and the latest

    for rung in itertools.count(first, step):
        k = size_at(rung)
        lowest[(lowest < 0) & own.sound & (climbing | (rung == first))] = rung
        # A patch may cover half of its cloud, or all of it if no smaller one spans the dimension.
        climbing &= (2 * k <= sizes) | (~spans & (k < sizes))
        if k > LARGEST_K or not climbing.any():
            break
        wider = probes.at(size_at(rung + step), degree)
        risk = probes.risk(own, wider, (size_at(rung + step) / k) ** (1 / dim), degree, target)

        after = risk.where(climbing & (chosen == rung - step), after)
        past = (sound | (covers & own.covers)) & (risk > _PAST * least)
        climbing &= ~(past | (sound & (own.noise > _MISFIT * noise)))
        lower = risk < least.where(own.crisp, _CLEARLY * least)
        better = torch.where(own.covers == covers, lower, own.covers)
        better &= climbing & own.spans
        least = risk.where(better | (climbing & own.covers & (risk < least)), least)
        noise = own.noise.where(better, noise)
        covers, sound = own.covers.where(better, covers), own.sound.where(better, sound)
        before, after, last = last.where(better, before), after.masked_fill(better, torch.inf), risk
        chosen[better] = rung
        chosen[climbing & ~spans] = rung + step
        spans = spans | (climbing & wider.spans)
        climbing &= ~(sound & (least == 0))  # an exact fit: nothing is left to average
        own = wider

    if step > 1:  # a parabola through the three risks may put the minimum between two trials
        shift = (before - after) / (before - 2 * least + after)
        chosen += shift.nan_to_num(0, 0, 0).clamp(-1, 1).round().long() * sound
    resolved = lowest >= 0
    lowest = torch.minimum(lowest.where(resolved, chosen), chosen)
    degrees = torch.full_like(sizes, degree)
    return Scale(degrees, chosen, lowest, noise, resolved, spans, least.where(covers, torch.inf))
