"""Which points matter: neighbours, reach partners and farthest points, chosen without gradient."""

from torchmanifold.search.dispatch import (
    arrange,
    farthest,
    nearest,
    partners,
    partners_among,
)
from torchmanifold.search.graph import (
    Groups,
    check_edges,
    graph_groups,
    graph_neighbours,
    radius_groups,
)
from torchmanifold.search.hausdorff import hausdorff_distance
from torchmanifold.search.neighbours import (
    Neighbours,
    check_k,
    check_range,
    knn,
    match_clouds,
    pack_pair,
)
from torchmanifold.search.pairs import PairTest, lower_bound, pair_curvature, split_chords
from torchmanifold.search.sites import Arranged, Sites
from torchmanifold.search.thinning import farthest_points, thin

__all__ = [
    "Arranged",
    "Groups",
    "Neighbours",
    "PairTest",
    "Sites",
    "arrange",
    "check_edges",
    "check_k",
    "check_range",
    "farthest",
    "farthest_points",
    "graph_groups",
    "graph_neighbours",
    "hausdorff_distance",
    "knn",
    "lower_bound",
    "match_clouds",
    "nearest",
    "pack_pair",
    "pair_curvature",
    "partners",
    "partners_among",
    "radius_groups",
    "split_chords",
    "thin",
]
