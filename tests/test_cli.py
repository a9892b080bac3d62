import json
import re
import subprocess
import sys
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch
import trimesh
from matplotlib.image import imread

import torchmanifold as tm
from torchmanifold.cli import main
from torchmanifold.cli.parser import parse
from torchmanifold.io import read_table


def estimate(*arguments):
    return main(["estimate", *map(str, arguments)])


@pytest.fixture
def ball(tmp_path):
    np.save(
        tmp_path / "ball.npy",
        tm.datasets.sphere(2000, radius=2.0, dtype=torch.float64).points + 5e5,
    )
    return tmp_path / "ball.npy"


def test_a_bad_file_gets_one_line(tmp_path, capsys):
    np.save(tmp_path / "blob.npy", np.random.default_rng(0).normal(size=(500, 3)))
    (tmp_path / "empty.ply").touch()
    for name, cause in {
        "missing.ply": "No such file",
        "empty.ply": "empty",
        "blob.npy": "--dim",
    }.items():
        assert estimate(tmp_path / name) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert name in line
        assert cause in line


def test_results_keep_rows_and_precision_in_both_formats(ball, capsys):
    points = np.load(ball)
    points[5] = np.nan
    np.save(ball, points)
    ply, npy = ball.with_name("out.ply"), ball.with_name("out.npy")
    assert estimate(ball, "-o", ply) == estimate(ply, "-o", npy, "--dim", 2, "-k", 24) == 0
    assert "1 invalid" in capsys.readouterr().out
    for path in (ply, npy):
        np.testing.assert_array_equal(tm.read_points(path), points)
    fields, good = np.load(npy), np.arange(2000) != 5
    assert (fields["valid"] == good).all()
    np.testing.assert_allclose(fields["normals"], (points - 5e5) / 2, atol=5e-3)
    for name, exact in {"scalar_k1": 0.5, "principal_curvatures": 0.5, "local_reach": 2}.items():
        np.testing.assert_allclose(fields[name][good], exact, rtol=0.04)


def test_a_mesh_keeps_its_faces_and_colours(tmp_path):
    mesh = trimesh.creation.icosphere(3)
    mesh.visual.vertex_colors = [10, 20, 30, 255]
    mesh.export(tmp_path / "in.ply")
    assert estimate(tmp_path / "in.ply", "-o", tmp_path / "out.ply") == 0
    result = trimesh.load(tmp_path / "out.ply", process=False)
    assert (result.faces == mesh.faces).all()
    assert (result.visual.vertex_colors == [10, 20, 30, 255]).all()


def test_nothing_is_replaced_without_force(ball, capsys):
    before = ball.read_bytes()
    assert estimate(ball, "-o", ball) == 1
    assert "--force" in capsys.readouterr().err
    assert ball.read_bytes() == before
    assert estimate(ball, "-o", ball, "--force") == 0
    assert [path.name for path in ball.parent.iterdir()] == ["ball.npy"]


def test_other_dimensions(tmp_path, capsys):
    np.save(tmp_path / "knot.npy", tm.datasets.trefoil(1000).lift(7).points)
    assert estimate(tmp_path / "knot.npy", "-o", tmp_path / "out.ply") == 1
    assert "Write .npy" in capsys.readouterr().err
    assert estimate(tmp_path / "knot.npy", "-o", tmp_path / "out.npy") == 0
    assert np.load(tmp_path / "out.npy")["frames"].shape == (1000, 7, 1)
    np.save(tmp_path / "circle.npy", tm.datasets.sphere(200, 1).points)
    assert estimate(tmp_path / "circle.npy", "-o", tmp_path / "out.ply", "--degree", 1) == 0
    circle = read_table(tmp_path / "out.ply")
    np.testing.assert_allclose(circle.attributes["nx"], circle.points[:, 0], atol=0.15)


def test_the_bunny_scan(data, tmp_path):
    assert estimate(data / "bun000.ply", "--dim", 2, "-o", tmp_path / "bunny.ply") == 0
    bunny = read_table(tmp_path / "bunny.ply")
    assert bunny.points[0].tolist() == [-0.06325, 0.0359793, 0.0420873]
    assert bunny.attributes["scalar_valid"].sum() == 40256
    assert (bunny.attributes["nz"] > 0).mean() > 0.98  # the scanner looked down the z axis


def test_demo(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path / "demo.png")]) == 0
    assert "against the exact 0.4000" in capsys.readouterr().out
    assert imread(tmp_path / "demo.png")[..., :3].std() > 0.1


def summary(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_reach_and_dimension(ball, capsys):
    found = summary(capsys, "reach", ball)
    assert (found["reach"], found["resolved"]) == (pytest.approx(2, rel=0.02), True)
    found = summary(capsys, "dimension", ball, "--columns", "1:3")
    assert (found["dim"], found["shares"], found["columns"]) == (2, {"2": 1}, ["1", "2", "3"])
    np.save(ball, np.load(ball) * [1, 1, 0])
    assert summary(capsys, "reach", ball, "--dim", 2)["reach"] is None


def test_declutter_then_denoise_then_mesh(tmp_path, capsys):
    messy = tm.datasets.torus(6000).with_gaussian_noise(0.01).with_clutter(0.3)
    np.savez(raw := tmp_path / "raw.npz", points=messy.points, serial=np.arange(len(messy.points)))
    marked, kept, smooth = (tmp_path / name for name in ("marked.csv", "kept.ply", "smooth.las"))
    assert summary(capsys, "declutter", raw, "-o", marked)["clutter"] == pytest.approx(
        2571, rel=0.06
    )
    assert read_table(marked).attributes["on_manifold"][:6000].mean() > 0.99
    summary(capsys, "declutter", raw, "--drop", "-o", kept)
    summary(capsys, "denoise", kept, "-o", smooth)
    table = read_table(smooth)
    assert (table.attributes["serial"] == read_table(kept).attributes["scalar_row"]).all()
    assert (np.hypot(np.hypot(*table.points.T[:2]) - 2, table.points[:, 2]) - 0.7).std() < 0.003
    for name in ("mesh.obj", "mesh.ply"):
        assert summary(capsys, "mesh", kept, "-o", tmp_path / name)["euler_characteristic"] == 0
        mesh = trimesh.load(tmp_path / name, process=False)
        assert mesh.is_watertight
        assert mesh.volume == pytest.approx(2 * np.pi**2 * 2 * 0.49, rel=0.02)
    assert main(["mesh", str(kept), "-o", str(tmp_path / "mesh.csv")]) == 1


def test_a_weighted_ridge_from_named_columns(tmp_path, capsys):
    ring = tm.datasets.sphere(1500, 1).with_gaussian_noise(0.05).points.numpy()
    rows = np.column_stack([np.concatenate([ring, 3 * ring]), np.repeat([1, 0], 1500)])
    np.savetxt(
        path := tmp_path / "stars.csv", rows, delimiter=",", header="ra,dec,Mass", comments=""
    )
    summary(
        capsys, "ridge", path, "--columns", "ra,dec", "--weights", "mass", "-o", tmp_path / "r.csv"
    )
    ridge = tm.read_points(tmp_path / "r.csv", "ra,dec")
    assert len(ridge) > 1400
    assert (ridge.norm(dim=1) - 1).abs().max() < 0.04


def test_lidar_features(tmp_path):
    wall = torch.cartesian_prod(torch.arange(41.0), torch.zeros(1), torch.arange(41.0))
    np.save(tmp_path / "wall.npy", wall)
    assert estimate(tmp_path / "wall.npy", "--features", "-k", 25, "-o", tmp_path / "wall.laz") == 0
    result, exact = laspy.read(tmp_path / "wall.laz"), {"planarity": 1, "verticality": 1}
    for name in ("linearity", "planarity", "scattering", "surface_variation", "verticality"):
        assert result[name][20 * 41 + 20] == pytest.approx(exact.get(name, 0), abs=1e-5)


def test_help_loads_nothing_heavy():
    script = "from torchmanifold.cli import main\ntry: main(['mesh', '--help'])\nfinally: "
    script += "import sys; print({'torch', 'numpy'} & set(sys.modules))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "example: torchmanifold mesh" in printed
    assert printed.endswith("set()\n")


def test_every_command_in_the_docs_and_the_help_parses(capsys):
    root = Path(__file__).parents[1]
    text = "".join(page.read_text() for page in [root / "README.md", *root.glob("docs/*.md")])
    commands = "estimate", "reach", "dimension", "denoise", "declutter", "ridge", "mesh"
    for command in commands:
        with pytest.raises(SystemExit):
            parse([command, "--help"])
    text += capsys.readouterr().out
    lines = re.findall(rf"torchmanifold ((?:{'|'.join(commands)}) [^`#\n]*\.?)", text)
    lines = [line.split() for line in lines if not line.split()[1].startswith("[")]
    assert {parse(line).command for line in lines} == set(commands)
