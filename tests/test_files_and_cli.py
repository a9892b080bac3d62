import numpy as np
import pytest
import torch
import trimesh
from matplotlib.image import imread

import torchmanifold as tm
from torchmanifold.cli import main
from torchmanifold.io import read_table

HEADER = "ply\nformat ascii 1.0\nelement vertex 4\n"
HEADER += "property float x\nproperty float y\nproperty float z\n"
ROWS = "500000.125 5000000.25 1\n0 1 0\n0 1 0\n7 7 7\n"
PLAIN = f"{HEADER}end_header\n{ROWS}"
MESH = (
    f"{HEADER}element face 1\nproperty list uchar int vertex_indices\nend_header\n{ROWS}3 0 1 2\n"
)


def estimate(*arguments):
    return main(["estimate", *map(str, arguments)])


@pytest.fixture
def ball(tmp_path):
    np.save(
        tmp_path / "ball.npy",
        tm.datasets.sphere(2000, radius=2.0, dtype=torch.float64).points + 5e5,
    )
    return tmp_path / "ball.npy"


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        MESH,
        "\ufeff" + MESH.replace("\n", "\r\n"),
        MESH.replace("\n", "\n\n"),
        MESH.replace("\n", "\r"),
        MESH.replace(" ", "\t"),
        PLAIN.upper(),
        PLAIN.rstrip(),
        PLAIN.replace("ply\n", "ply\ncomment the property of Zoë, until end_header\n"),
    ],
)
def test_every_spelling_of_a_ply_gives_its_rows(tmp_path, text):
    (tmp_path / "a.PLY").write_bytes(text.encode())
    assert tm.read_points(tmp_path / "a.PLY").tolist() == np.loadtxt(ROWS.splitlines()).tolist()


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("a.ply", b"", "empty"),
        ("a.ply", b"1 2 3\n", "no header"),
        ("a.ply", PLAIN[:-6].encode(), "cut short"),
        ("a.ply", PLAIN[:-3].encode(), "cut short"),
        ("a.ply", PLAIN.replace("0 1 0", "0 one 0").encode(), "does not match"),
        ("a.ply", PLAIN.replace("ascii", "binary_little_endian").encode(), "cut short"),
        ("a.ply", PLAIN.replace("vertex 4", "vertex 99999999999999").encode(), "cut short"),
        ("a.ply", PLAIN.replace("float z", "float w").encode(), "x, y and z"),
        ("a.ply", PLAIN.replace(".25", ",25").encode(), "commas"),
        ("a.npy", b"1 2 3\n", "numpy.save"),
        ("a.txt", b"1 2 3\n", ".ply or .npy"),
        ("a.ply", None, "No such file"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_name_and_cause(tmp_path, capsys, name, contents, cause):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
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
    for name, exact in {"k1": 0.5, "principal_curvatures": 0.5, "local_reach": 2}.items():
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
    assert bunny.attributes["valid"].sum() == 40256
    assert (bunny.attributes["nz"] > 0).mean() > 0.98  # the scanner looked down the z axis


def test_demo(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path / "demo.png")]) == 0
    assert "against the exact 0.4000" in capsys.readouterr().out
    assert imread(tmp_path / "demo.png")[..., :3].std() > 0.1
