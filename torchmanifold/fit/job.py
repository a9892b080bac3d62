"""What a backend is asked to compute."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torchmanifold.fit.jet import Borrowed, Jet, Model


class Job(NamedTuple):
    formula: Callable[..., Jet]  # a kind of Patch, or Borrowed
    model: Model
    fields: tuple[str, ...]
    backend: str
    may_fuse: bool = True

    @property
    def columns(self) -> int:
        """Of the table that neighbours are drawn from."""
        return self.model.shape("polynomial")[0] if self.formula is Borrowed else self.model.ambient

    @property
    def widths(self) -> list[int]:
        """Of ``valid`` and of each field."""
        return [1, *(math.prod(self.model.shape(field)) for field in self.fields)]
