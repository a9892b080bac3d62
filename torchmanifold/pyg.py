"""Geometry as a PyTorch Geometric transform."""

from collections.abc import Sequence
from typing import Any

import torch

try:
    from torch_geometric.data import Batch, Data
    from torch_geometric.transforms import BaseTransform
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'torchmanifold.pyg needs PyTorch Geometric. In a clone, run: pip install ".[pyg]"'
    ) from error

from torchmanifold.geometry import Geometry, estimate_geometry
from torchmanifold.geometry.checks import check_dim

__all__ = ["AddGeometry"]

_FIELDS = [
    name
    for name, member in vars(Geometry).items()
    if isinstance(member, property) and name[0] != "_" and name != "eigenvalue_features"
]


class AddGeometry(BaseTransform):
    """Add fields of ``Geometry``, estimated from ``pos``, to a ``Data`` or a ``Batch``.

    Each becomes an attribute of its own name, beside ``valid``. Invalid points get 0 and not NaN,
    which would spread through a network.

    Args:
        dim: The manifold's dimension.
        fields: Names of the fields.
        use_edges: Take the neighbourhoods from ``edge_index``, as ``KNNGraph`` makes it.
        cat: Also append the fields to ``x``, flattened.
        **options: For ``estimate_geometry``, such as ``k``, ``radius`` or ``orient``.

    Examples:
        >>> from torch_geometric.data import Data
        >>> add = tm.pyg.AddGeometry(2, ["normals", "principal_curvatures"], k=24, cat=True)
        >>> add(Data(pos=tm.datasets.torus(500).points)).x.shape
        torch.Size([500, 5])
    """

    def __init__(
        self,
        dim: int,
        fields: Sequence[str] = ("frames", "mean_curvature_vector", "max_curvature"),
        *,
        use_edges: bool = False,
        cat: bool = False,
        **options: Any,
    ) -> None:
        self.dim, self.fields = (
            check_dim(dim),
            [fields] if isinstance(fields, str) else list(fields),
        )
        self.use_edges, self.cat, self.options = use_edges, cat, options
        if unknown := [name for name in self.fields if name not in _FIELDS]:
            raise ValueError(f"Geometry has no field {unknown[0]!r}. It has {', '.join(_FIELDS)}.")

    def forward(self, data: Data) -> Data:
        for name in ("pos", "edge_index")[: 1 + self.use_edges]:
            if getattr(data, name, None) is None:
                raise ValueError(
                    f"AddGeometry needs data.{name}. Put a transform that sets it first."
                )
        edges = data.edge_index if self.use_edges else None
        geometry = estimate_geometry(
            data.pos, self.dim, batch=data.batch, edge_index=edges, **self.options
        )
        valid, added = geometry.valid, {}
        for name in self.fields:
            values = getattr(geometry, name)
            added[name] = values.masked_fill(~valid.view(-1, *[1] * (values.ndim - 1)), 0)
        if self.cat:
            parts = [*([] if data.x is None else [data.x]), *added.values()]
            added["x"] = torch.cat([part[..., None].flatten(1) for part in parts], 1)
        if isinstance(data, Batch):  # so that `to_data_list` splits the new attributes too
            data._slice_dict, data._inc_dict = dict(data._slice_dict), dict(data._inc_dict)
        for name, values in (added | {"valid": valid}).items():
            data[name] = values
            if isinstance(data, Batch):
                data._slice_dict[name], data._inc_dict[name] = (
                    x["pos"] for x in (data._slice_dict, data._inc_dict)
                )
        return data

    def __repr__(self) -> str:
        # A dataset compares this text to tell whether its pre_transform has changed.
        settings = {"use_edges": self.use_edges, "cat": self.cat, **self.options}
        listed = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        return f"AddGeometry({self.dim}, {self.fields}, {listed})"
