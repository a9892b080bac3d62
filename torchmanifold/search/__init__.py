"""Which points matter: nearest neighbours and reach partners. The choice carries no gradient."""

from torchmanifold.search.dispatch import Arranged, arrange, nearest, partners
from torchmanifold.search.neighbours import Neighbours, check_k, knn
from torchmanifold.search.pairs import PairTest, lower_bound, pair_curvature, split_chords
from torchmanifold.search.sites import Sites

__all__ = [
    "Arranged",
    "Neighbours",
    "PairTest",
    "Sites",
    "arrange",
    "check_k",
    "knn",
    "lower_bound",
    "nearest",
    "pair_curvature",
    "partners",
    "split_chords",
]
