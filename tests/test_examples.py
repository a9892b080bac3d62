"""The examples' claims, on a seed of their own and at the settings that they choose."""

import autoencoder
import crease
import cyclooctane
import denoise
import denoising_network
import earthquakes
import noise_models
import pyg_curvature
import torch
import trefoil

import torchmanifold as tm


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


def test_plate_boundaries_pass_known_trenches_and_no_craton(data):
    events = tm.read_points(data / "earthquakes_2020q4_2021q1.csv", ["longitude", "latitude"])
    ridge = earthquakes.boundaries(earthquakes.on_globe(events)).points
    # Japan, Chile, Java and the Aleutians at the date line; then the Sahara and Siberia.
    places = torch.tensor([[142, 38], [-71, -30], [110, -9], [180, 51.5], [10, 22], [100, 66]])
    degrees = tm.knn(ridge, 1, queries=earthquakes.on_globe(places)).distances.rad2deg()
    assert degrees[:4].max() < 2.5
    assert degrees[4:].min() > 8


def test_cyclooctane_has_two_seams(data):
    seams = cyclooctane.seams(tm.read_points(data / "pointsCycloOctane.mat"))
    assert cyclooctane.count_pieces(seams, 0.5) == 2


def test_the_fitted_curve_beats_its_samples_under_every_noise_model():
    for model in noise_models.MODELS:
        estimators = "declutter, then FittedManifold", "The samples"
        ours, raw = (noise_models.error(model, estimator, 2000, 20) for estimator in estimators)
        assert ours < raw / 3


def test_curvature_helps_a_graph_network():
    assert pyg_curvature.run("Positions and curvature", 0.01, 20)["Error, %"] < 15
