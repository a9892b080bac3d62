"""Reading and writing."""

import io
import struct

import laspy
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import scipy.io
import torch
import trimesh
from pypcd4 import Encoding, PointCloud

import torchmanifold as tm
from torchmanifold.io import Table, atomic, read_table, write_table

POINTS = np.array(
    [[500000.125, 5000000.25, -1.5], [0.1, 1e-3, 2], [0.1, 1e-3, 2], [7.5, -7.25, 0.3]]
)
HEADER = "ply\nformat ascii 1.0\nelement vertex 4\n"
HEADER += "property float x\nproperty float y\nproperty float z\n"
ROWS = "500000.125 5000000.25 1\n0 1 0\n0 1 0\n7 7 7\n"
PLAIN = f"{HEADER}end_header\n{ROWS}"
MESH = (
    f"{HEADER}element face 1\nproperty list uchar int vertex_indices\nend_header\n{ROWS}3 0 1 2\n"
)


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


def lines(separator=" ", decimal=".", after="", end="\n"):
    cells = ([repr(x).replace(".", decimal) for x in row] for row in POINTS.tolist())
    return "".join(separator.join(row) + after + end for row in cells)


def saved(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return tmp_path / name


TEXTS = {
    "spaces.txt": lines(),
    "aligned.txt": "  " + lines("   ", end=" \n  "),
    "tabs.TSV": "X\tY\tZ\n" + lines("\t"),
    "commas.csv": lines(", "),
    "german.csv": "x;y;z\n" + lines(";", ","),
    "german.xyz": lines(" ", ","),
    "quoted.csv": '"x","y","z"\n"' + lines('","', ",", end='"\n"')[:-1],
    "excel.csv": "\ufeffSurvey of 2020,,\r\n,,\r\nx,y,z\r\nm,m,m\r\n"
    + lines(",", end="\r\n,,\r\n"),
    "unicode.txt": ("x\ty\tz\n" + lines("\t")).encode("utf-16"),
    "western.csv": ("x;y;z;lieu\n" + lines(";", ",", ";Besançon")).encode("cp1252"),
    "comments.xyz": "# scan 7 of 9\n//X Y Z R\n" + lines(after=" 255", end="\n# next\n"),
    "count.xyz": "4\n" + lines(after=" 9 9 9"),
    "scans.pts": "1\n" + lines(after=" -5").replace("\n", "\n3\n", 1),
    "trailing.csv": lines(",", after=","),
    "total.csv": "x,y,z\n" + lines(",") + "Total,1,2\n",
    "words.tsv": "x\ty\tz\tnote\n" + lines("\t", after="\tpole 7 of 12"),
    "wrapped.csv": "x,y,z,note\n" + lines(",", after=',"a, ""b""\nc"'),
    "pandas.csv": pd.DataFrame(POINTS).to_csv(),
    "shuffled.csv": pd.DataFrame(POINTS, columns=[*"XYZ"]).assign(id="a")[["id", *"ZXY"]].to_csv(),
    "textured.obj": "o a\n" + "v " + lines(end="\nv ")[:-2] + "vt 0 0\nusemtl m\nf 1/1 2/1 3/1\n",
    "groups.obj": "v\t" + lines(end="\r\nv ")[:-2] + "g a\nf 1 2 3\nusemtl b\nf -4 -3 -2\n",
    "bare.obj": "v " + lines(end="\nv ")[:-2],
    "mesh.off": "OFF\n# a comment\n4 1 0\n" + lines() + "3 0 1 2\n",
    "text.pcd": "VERSION .7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 4\n"
    "HEIGHT 1\nPOINTS 4\nDATA ascii\n" + lines("\t"),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_gives_the_same_points_however_it_is_typed(tmp_path, name):
    points = tm.read_points(saved(tmp_path, name, TEXTS[name]))
    assert points.dtype == torch.float64
    assert points.tolist() == POINTS.tolist()


SAVERS = {
    "a.npy": lambda path: np.save(path, np.asfortranarray(POINTS)),
    "named.npz": lambda path: np.savez(path, normals=-POINTS, Points=POINTS, step=3),
    "only.npz": lambda path: np.savez_compressed(
        path, POINTS, labels=np.arange(4), mean=np.ones(3)
    ),
    "axes.mat": lambda path: scipy.io.savemat(path, dict(zip("XYZ", POINTS.T, strict=True))),
    "struct.mat": lambda path: scipy.io.savemat(path, {"scan": {"cloud": POINTS}, "who": "a"}),
    "a.safetensors": lambda path: safetensors.torch.save_file({"h": torch.tensor(POINTS)}, path),
    "a.pt": lambda path: torch.save(torch.tensor(POINTS).requires_grad_(), path),
    "dict.pt": lambda path: torch.save({"pos": torch.tensor(POINTS), "x": torch.ones(4, 9)}, path),
    "a.pcd": lambda path: PointCloud.from_points(POINTS, [*"xyz"], ["f8"] * 3).save(path),
    "lzf.pcd": lambda path: PointCloud.from_points(POINTS, [*"xyz"], ["f8"] * 3).save(
        path, Encoding.BINARY_COMPRESSED
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_binary_files_give_their_points_and_fail_when_cut(tmp_path, name):
    SAVERS[name](path := tmp_path / name)
    assert tm.read_points(path).tolist() == POINTS.tolist()
    path.write_bytes(path.read_bytes()[:-30] if "struct" not in name else path.read_bytes()[:200])
    with pytest.raises(ValueError, match=f"Cannot read .*{name}"):
        tm.read_points(path)


@pytest.mark.parametrize("kind", ["stl", "stl_ascii"])
def test_an_stl_gives_the_corners_of_its_triangles(tmp_path, kind):
    box = trimesh.creation.box()
    contents = box.export(file_type=kind)
    assert (
        tm.read_points(saved(tmp_path, "a.stl", contents)).tolist()
        == box.triangles.reshape(-1, 3).tolist()
    )
    with pytest.raises(ValueError, match="cut short"):
        tm.read_points(saved(tmp_path, "a.stl", contents[:-200]))


def test_binary_ply_with_triangles_and_quads_is_refused(tmp_path):
    header = (
        MESH[: MESH.index(ROWS)]
        .replace("ascii", "binary_little_endian")
        .replace("face 1", "face 2")
    )
    body = POINTS.astype("<f4").tobytes() + struct.pack("<B3iB4i", 3, 0, 1, 2, 4, 0, 1, 2, 3)
    with pytest.raises(ValueError, match="faces of several sizes"):
        read_table(saved(tmp_path, "a.ply", header.encode() + body))


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("bun000.ply", 40256, [-0.06325, 0.0359793, 0.0420873]),
        ("autzen_trim.laz", 110000, [637177.98, 849393.95, 411.19]),
        ("featuretype.STL", 10428, [np.float32(1.8933141), 0.5625, 1]),
        ("pointsCycloOctane.mat", 6040, [1.7191, 0.8105, 0.4947]),
        ("points_agisoft.xyz", 100, [665187.522077, 5648349.895035, 241.767693]),
        ("test.pts", 19, [3.980972, -2.006119, -0.010086]),
        ("lamppost.pcd", 1771, [-10, 0, 0]),
        ("earthquakes20210819_0918.csv", 1815, [-173.7083, -15.7101]),
        ("earthquakes_2020q4_2021q1.csv", 15049, [172.1853, -23.0604]),
    ],
)
def test_real_files(data, name, count, first):
    points = tm.read_points(data / name, "longitude,Latitude" if name.endswith("csv") else None)
    assert len(points) == count
    np.testing.assert_allclose(points[0, :3], first, rtol=1e-15)


@pytest.mark.parametrize("columns", ["b,c", ["B", "C"], [1, 2], [-2, -1], "2,3", "b:c", "2:3"])
def test_columns_by_name_number_or_range(tmp_path, columns):
    path = saved(tmp_path, "a.csv", "a,b,c\n" + lines(","))
    assert tm.read_points(path, columns).tolist() == POINTS[:, 1:].tolist()


def huge_las():
    file = io.BytesIO()
    write_table(file, ".laz", Table(POINTS, ("points",)), {})
    return file.getvalue()[:247] + struct.pack("<Q", 2**50) + file.getvalue()[255:]


def pickled(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


BAD = [
    ("a.ply", "", "empty"),
    ("a.ply", "1 2 3\n", "no header"),
    ("a.ply", PLAIN[:-6], "cut short"),
    ("a.ply", PLAIN[:-3], "cut short"),
    ("a.ply", PLAIN.replace("0 1 0", "0 one 0"), "does not match"),
    ("a.ply", PLAIN.replace("ascii", "binary_little_endian"), "cut short"),
    ("a.ply", PLAIN.replace("vertex 4", "vertex 99999999999999"), "cut short"),
    ("a.ply", PLAIN.replace("float z", "float w"), "x, y and z"),
    ("a.ply", PLAIN.replace(".25", ",25"), "commas"),
    ("a.npy", "1 2 3\n", "numpy.save"),
    ("a.doc", "1 2 3\n", "no known extension"),
    ("a.csv", "x,y,z\n" + lines(",") + "1,2\n" + lines(","), "line 6 has 2 values"),
    ("a.txt", "\n" + lines() + "1 2 3 4\n" + lines(), "line 6 has 4 values"),
    ("a.txt", "1 2\n" + lines(), "line 1 has 2 values"),
    ("a.csv", "x,y,z\n1,O.5,2\n" + lines(","), "line 2 has 'O.5' in column y"),
    ("a.csv", "#DIV/0!,1,2\n" + lines(","), "line 1 has '#DIV/0!'"),
    ("a.csv", "a,b,c,name\n" + lines(",", after=",Q"), "--columns .* among: a, b, c, name"),
    ("a.csv", "a,b,c,user_id\n" + lines(",", after=",4"), "--columns"),
    ("a.txt", "".join(f"{i} 0.5 0.{i}\n" for i in range(1, 9)), "--columns"),
    ("a.csv", "x,y,z\n", "no column of numbers"),
    ("a.csv", "\n\n# nothing\n", "no rows"),
    ("a.pts", "9\n" + lines(), "announces 9 points and has 4"),
    ("a.off", "OFF\n99999999999 0 0\n" + lines(), "cut short"),
    ("a.obj", "v 1 2 3\nv 1 2", "vertex 2"),
    ("a.obj", "hello\n", "no vertices"),
    ("a.pcd", TEXTS["text.pcd"].replace("POINTS 4", "POINTS 99999999999"), "cut short"),
    ("a.laz", huge_las(), "cut short"),
    ("a.pt", pickled(io.BytesIO()), "unsafe"),
    ("a.pt", pickled({"a": torch.ones(4, 2), "b": torch.ones(4, 3)}), "among: a, b"),
    ("a.pt", pickled(torch.ones(2, 4, 3)), r"shape \(2, 4, 3\)"),
]


@pytest.mark.parametrize(("name", "contents", "cause"), BAD, ids=[cause for *_, cause in BAD])
def test_a_bad_file_gets_one_line_with_its_name_and_cause(tmp_path, name, contents, cause):
    with pytest.raises(ValueError, match=f"^[^\n]*{name}.*{cause}[^\n]*$"):
        tm.read_points(saved(tmp_path, name, contents))


def rewritten(tmp_path, suffix, table):
    with atomic(path := tmp_path / f"out{suffix}") as file:
        write_table(file, suffix, table, {"bend": np.arange(len(table.points)) / 2})
    return path


@pytest.mark.parametrize("suffix", [".las", ".laz", ".ply", ".csv", ".npz", ".npy"])
def test_a_survey_keeps_its_coordinates_attributes_and_system(data, tmp_path, suffix):
    source = laspy.read(data / "autzen_trim.laz")
    path = rewritten(tmp_path, suffix, read_table(data / "autzen_trim.laz"))
    table = read_table(path)
    np.testing.assert_array_equal(table.points, source.xyz)
    for name in list(source.point_format.dimension_names)[3:]:
        np.testing.assert_array_equal(table.attributes[name], source[name])
    assert table.attributes["scalar_bend" if suffix == ".ply" else "bend"][3] == 1.5
    assert ("Lambert" in table.crs) == (suffix not in (".csv", ".npy"))
    if suffix in (".las", ".laz"):
        assert laspy.read(path).vlrs[2].strings == source.vlrs[2].strings


def test_attributes_that_a_standard_dimension_would_spoil_get_their_own(tmp_path):
    table = Table(
        POINTS / 1e3, ("points",), {"intensity": np.array([-5, 0, 1, 2]), "red": np.arange(4)}
    )
    result = laspy.read(rewritten(tmp_path, ".las", table))
    np.testing.assert_allclose(result.xyz, POINTS / 1e3, atol=1e-5)
    assert (list(result["intensity_0"]), list(result.red)) == ([-5, 0, 1, 2], [0, 1, 2, 3])


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    rows = "=x,y,x,code\n=1+1,1,2,007\nNA,3,4,010\n-2,5,6,300\n@a,7,8,001\n"
    written = rewritten(tmp_path, ".csv", read_table(saved(tmp_path, "in.csv", rows))).read_text()
    cells = [line.split(",")[2:4] for line in written.splitlines()]
    assert cells == [
        ["'=x", "code"],
        ["'=1+1", "007"],
        ["NA", "010"],
        ["-2", "300"],
        ["'@a", "001"],
    ]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = saved(tmp_path, "out.ply", "old")
    with pytest.raises(KeyboardInterrupt), atomic(path):
        raise KeyboardInterrupt
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out.ply", "old")]
