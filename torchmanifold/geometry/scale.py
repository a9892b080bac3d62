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
from torchmanifold.geometry.checks import check_degree
from torchmanifold.geometry.errors import ERROR_FIELDS, squared_errors
from torchmanifold.geometry.ladder import LARGEST_K, SHAKY, THIN, Scale, first_rung, size_at, stride
from torchmanifold.geometry.patches import (
    noise_variance,
    rounding_variance,
    shakiness,
    thickness,
)
from torchmanifold.geometry.survey import Survey
from torchmanifold.search import nearest

Target = Literal["tangents", "curvature"]

_PROBES = 200
_WILD = 9.0  # times the usual noise variance: trees must not set the scale for the ground
_PAST = 1.3  # times the least error: the minimum lies behind
_MISFIT = 4.0  # times its residual variance: so it does here
_CLEARLY = 0.93  # thick patches hide their bias, so a wider one must do this much better
_CRISP = 0.35


def degrees_to_try(dim: int, degree: int | None = None) -> tuple[int, ...]:
    degrees = (degree,) if degree is not None else (2, 4) if dim <= 3 else (2,)
    return tuple(check_degree(dim, each) for each in degrees)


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

    def __init__(self, survey: Survey) -> None:
        self.fitter = fitter = survey.inliers
        # Many coordinates make each fit dear, and average its noise.
        count = min(max(_PROBES * 64 // fitter.sites.points.shape[1], 48), _PROBES)
        positions = fitter.sample(torch.full_like(fitter.sites.sizes, count))
        calm = survey.noisiness[survey.positions[positions]] < _WILD
        self.sites = fitter.sites.subset(positions[calm])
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
        thick = thickness(fit, dim)
        sound, crisp = (covers & mostly(thick < most) for most in (THIN, _CRISP))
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
def choose_scale(survey: Survey, degrees: tuple[int, ...], target: Target) -> Scale:
    """The size and the degree with the least expected error."""
    probes = Probes(survey)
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
    best, lowest, spans = _Best(own, first), torch.full_like(sizes, -1), own.spans
    climbing = sizes > size_at(first)

    for rung in itertools.count(first, step):
        k = size_at(rung)
        lowest[(lowest < 0) & own.sound & (climbing | (rung == first))] = rung
        # A patch may cover half of its cloud, or all of it if no smaller one spans the dimension.
        climbing &= (2 * k <= sizes) | (~spans & (k < sizes))
        if k > LARGEST_K or not climbing.any():
            break
        wider = probes.at(size_at(rung + step), degree)
        risk = probes.risk(own, wider, (size_at(rung + step) / k) ** (1 / dim), degree, target)
        climbing = best.consider(own, rung, step, risk, climbing)
        best.rung[climbing & ~spans] = rung + step
        spans, own = spans | (climbing & wider.spans), wider

    chosen, resolved = best.rung + best.shift() * (step > 1), lowest >= 0
    lowest = torch.minimum(lowest.where(resolved, chosen), chosen)
    degrees, risk = torch.full_like(sizes, degree), best.risk.where(best.covers, torch.inf)
    return Scale(degrees, chosen, lowest, best.noise, resolved, spans, risk)


class _Best:
    """Each cloud's best rung so far. One whose patches are well determined beats any other."""

    def __init__(self, first: _Rung, rung: int) -> None:
        self.rung, self.noise = torch.full_like(first.spans, rung, dtype=torch.long), first.noise
        self.covers = self.sound = torch.zeros_like(first.spans)
        self.risk = torch.full_like(first.noise, torch.inf)
        self._before = self._after = self._latest = self.risk

    def consider(self, own: _Rung, rung: int, step: int, risk: Tensor, climbing: Tensor) -> Tensor:
        """Take this rung where it is better. Returns the clouds that should climb on."""
        self._after = risk.where(climbing & (self.rung == rung - step), self._after)
        past = (self.sound | (self.covers & own.covers)) & (risk > _PAST * self.risk)
        climbing = climbing & ~past & ~(self.sound & (own.noise > _MISFIT * self.noise))

        lower = risk < self.risk.where(own.crisp, _CLEARLY * self.risk)
        better = climbing & own.spans & torch.where(own.covers == self.covers, lower, own.covers)
        # A rung that gains too little still raises the bar, so that small gains cannot add up.
        self.risk = risk.where(better | (climbing & own.covers & (risk < self.risk)), self.risk)
        self.rung[better] = rung
        self.noise = own.noise.where(better, self.noise)
        self.covers = own.covers.where(better, self.covers)
        self.sound = own.sound.where(better, self.sound)
        self._before, self._latest = self._latest.where(better, self._before), risk
        self._after = self._after.masked_fill(better, torch.inf)
        return climbing & ~(self.sound & (self.risk == 0))  # an exact fit has nothing to average

    def shift(self) -> Tensor:
        """One rung up or down, where a parabola through three risks has its minimum there."""
        shift = (self._before - self._after) / (self._before - 2 * self.risk + self._after)
        return shift.nan_to_num(0, 0, 0).clamp(-1, 1).round().long() * self.sound
