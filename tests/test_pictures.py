"""Plots, and the report in a real browser."""

import shutil

import numpy as np
import pytest
import torch
from matplotlib import pyplot
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold.cli import main


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def test_a_cloud_shows_its_values_and_keeps_invalid_points():
    points = torch.tensor([[0.0, 0], [1, 0], [torch.nan, 0], [2, 1]])
    (dots,) = tm.plot.cloud(points, torch.tensor([1, torch.nan, 5, 3])).collections
    assert dots.get_offsets().tolist() == [[0, 0], [1, 0], [2, 1]]
    assert dots.get_array().tolist() == [1, None, 3]
    with pytest.raises(ValueError, match="one for each point"):
        tm.plot.cloud(points, points)


def test_layers_share_one_view_of_many_dimensions():
    circle = tm.datasets.sphere(500, 1, radius=3).lift(30)
    ax = tm.plot.frames(circle.points, circle.frames, count=20)
    tm.plot.cloud(circle.points[circle.points[:, 0] > 0], ax=ax)
    whole, strokes, part = ax.collections
    whole, part = (torch.tensor(np.array(dots._offsets3d).T) for dots in (whole, part))
    assert_close(torch.pdist(whole), torch.pdist(circle.points.double()), atol=1e-4, rtol=0)
    assert tm.hausdorff_distance(part, whole, directed=True) < 1e-9
    assert len(strokes._segments3d) == 20


@pytest.mark.parametrize(
    ("sample", "centre"),
    [(tm.datasets.dumbbell(3000), [0, 0]), (tm.datasets.ellipsoid(3000, (2, 1)), [1.5, 0])],
)
def test_the_ball_of_the_reach_touches_without_crossing(sample, centre):
    ax = tm.plot.reach(sample.points, tm.estimate_reach(sample.points))
    (ring,) = ax.collections[-1].get_segments()
    np.testing.assert_allclose(np.abs(ring[:-1].mean(0)), centre, atol=0.02)
    assert np.ptp(ring[:, 0]) / 2 == pytest.approx(sample.reach, rel=0.02)


def test_meshes_and_ridges_are_drawn_whole():
    knot, ball = tm.datasets.trefoil(800).points, tm.datasets.sphere(800).points
    for mesh in (tm.triangulate(knot), tm.triangulate(ball)):
        ax = tm.plot.mesh(mesh)
        ax.figure.canvas.draw()
        assert len(ax.collections[0].get_paths()) == len(mesh.simplices)
    ridge = tm.density_ridge(knot, 1)
    assert len(tm.plot.ridge(knot, ridge).collections[1].get_offsets()) == len(ridge.points)


def test_the_report_works_offline_and_keeps_names_as_text(tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    name, column = "<img src=x onerror=alert(1)><!--<script>.csv", "</script><b>bold"
    points = tm.datasets.torus(4000).points.numpy()
    rows, report = np.column_stack([points, points[:, 0]]), tmp_path / "report.html"
    np.savetxt(tmp_path / name, rows, delimiter=",", header=f"x,y,z,{column}", comments="")
    assert main(["estimate", str(tmp_path / name), "--report", str(report)]) == 0

    with sync_playwright() as playwright:
        page, troubles, requests = (
            playwright.chromium.launch(executable_path=browser).new_page(),
            [],
            [],
        )
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("dialog", lambda dialog: troubles.append(dialog))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())

        def picture():
            page.evaluate("new Promise(requestAnimationFrame)")
            return page.evaluate("document.querySelector('canvas').toDataURL()")

        assert page.inner_text("h1") == f"{name}: estimate"
        assert page.locator("img, b").count() == 0
        assert "4,000 in R^3" in page.inner_text("dl")
        assert page.locator("figure").count() == page.locator("option").count() > 10
        pictures = [picture()]
        page.select_option("select", label=column)
        pictures.append(picture())
        page.drag_and_drop("canvas", "canvas", target_position={"x": 300, "y": 100})
        assert len({*pictures, picture()}) == 3
        assert (troubles, requests) == ([], [report.as_uri()])
