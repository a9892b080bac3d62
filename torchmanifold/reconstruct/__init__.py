"""The manifold itself: a smooth surface to project onto, decluttering, ridges and meshes."""

from torchmanifold.reconstruct.clutter import declutter
from torchmanifold.reconstruct.mesh import Mesh
from torchmanifold.reconstruct.projection import denoise, project
from torchmanifold.reconstruct.ridge import Ridge, density_ridge
from torchmanifold.reconstruct.triangulation import triangulate

__all__ = ["Mesh", "Ridge", "declutter", "denoise", "density_ridge", "project", "triangulate"]
