"""What a backend is asked to compute."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torchmanifold.fit.jet import Jet, Model
from torchmanifold.fit.patch import Patch


class Job(NamedTuple):
    formula: Callable[..., Jet]  # Patch or Borrowed
    model: Model
    fields: tuple[str, ...]
    backend: str
    may_fuse: bool = True

    @property
    def columns(self) -> int:
        """Of the table that neighbours are drawn from."""
        return self.model.ambient if self.formula is Patch else self.model.shape("polynomial")[0]

    @property
    def widths(self) -> list[int]:
        """Of ``valid`` and of each field."""
        return [1, *(math.prod(self.model.shape(field)) for field in self.fields)]
