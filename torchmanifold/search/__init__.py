"""Which points matter: nearest neighbours and reach partners. The choice carries no gradient."""

from torchmanifold.search.dispatch import Arranged, arrange, nearest, partners, partners_among
from torchmanifold.search.graph import check_edges, graph_neighbours
from torchmanifold.search.neighbours import Neighbours, check_k, knn, match_clouds
from torchmanifold.search.pairs import PairTest, lower_bound, pair_curvature, split_chords
from torchmanifold.search.sites import Sites

__all__ = [
    "Arranged",
    "Neighbours",
    "PairTest",
    "Sites",
    "arrange",
    "check_edges",
    "check_k",
    "graph_neighbours",
    "knn",
    "lower_bound",
    "match_clouds",
    "nearest",
    "pair_curvature",
    "partners",
    "partners_among",
    "split_chords",
]
