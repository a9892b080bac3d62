"""The examples' claims, on a seed of their own and at the settings that they choose."""

import autoencoder
import crease
import denoise
import denoising_network
import trefoil


def test_denoising_halves_the_error_of_smoothing_and_shrinks_nothing():
    dense = denoise.TORUS(30_000, seed=99)
    ours, theirs = (
        denoise.scores(denoise.denoised(*method, seed=20), dense)
        for method in (("Residual loss", (54, 8)), ("Laplacian smoothing", (6, 3)))
    )
    assert ours["Error"] < theirs["Error"] / 2
    assert ours["Shrinkage"] < 1 < theirs["Shrinkage"]


def test_the_trefoil_is_nearly_as_tight_as_the_best_known():
    assert 16.37 < trefoil.tightness(trefoil.tighten("Soft reach", 9, seed=20)[-1]) < 16.45


def test_labels_stop_at_the_crease():
    ours, theirs = (crease.run("", setting, 20)["Error, %"] for setting in ((12, 6), (6, 0)))
    assert ours < theirs / 3


def test_the_curvature_loss_improves_an_autoencoder():
    ours, plain = (autoencoder.run(*x, 20) for x in (("Curvature loss", 0.1), ("No penalty", None)))
    assert ours["Error"] < plain["Error"]
    assert ours["Gaps"] < plain["Gaps"]


def test_the_denoiser_learns_more_from_the_geometric_losses():
    methods = ("Residual and reach", (24, 20)), ("Laplacian", (6, 12))
    ours, theirs = (denoising_network.run(*method, 20) for method in methods)
    assert all(ours[name] < theirs[name] for name in ours)
