"""Many files, large files and several processes."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import torchmanifold as tm
from torchmanifold.cli import main, stages


def run(*arguments):
    return main([*map(str, arguments)])


def run_twice_over(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    command = [*launcher, "--local-addr=127.0.0.1", "-m", "torchmanifold", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=300).stdout


@pytest.fixture
def scans(tmp_path):
    (folder := tmp_path / "scans" / "more").mkdir(parents=True)
    for radius in (1, 2, 3):
        np.save(folder.parent / f"ball{radius}.npy", tm.datasets.sphere(1500, radius=radius).points)
    np.savetxt(folder / "ball1.xyz", tm.datasets.sphere(1200, radius=4).points)
    np.save(folder / "knot.npy", tm.datasets.trefoil(1500).points)
    return folder.parent


@pytest.fixture
def large(tmp_path):
    points = tm.datasets.torus(30_000).with_gaussian_noise(0.002).points
    points[11] = torch.nan
    np.save(tmp_path / "large.npy", points)
    return tmp_path / "large.npy"


def test_a_folder_gives_each_files_own_result_and_lists_the_bad(scans, capsys):
    (scans / "broken.ply").write_text("ply")
    np.save(scans / "dot.npy", np.ones((99, 3), np.float32))
    (scans / "notes.md").write_text("not points")
    assert run("estimate", scans, "-o", scans / "out", "--json") == 1
    printed = capsys.readouterr()
    records = {
        record["source"][len(str(scans)) + 1 :]: record
        for record in map(json.loads, printed.out.splitlines())
    }
    assert "5 done, 0 already done, 2 failed" in printed.err
    assert all(
        name in printed.err and "error" in records[name] for name in ("broken.ply", "dot.npy")
    )
    reaches = {"ball1.npy": 1, "ball3.npy": 3, "more/ball1.xyz": 4, "more/knot.npy": 0.607}
    assert {name: records[name]["reach"] for name in reaches} == pytest.approx(reaches, rel=0.02)
    assert (scans / "out" / "more" / "ball1.ply").exists()
    alone = tm.estimate_geometry(np.load(scans / "ball2.npy"), orient="outward")
    packed = np.load(scans / "out" / "ball2.npy")
    np.testing.assert_allclose(
        packed["principal_curvatures"], alone.principal_curvatures, atol=1e-3
    )


def test_an_interrupted_run_resumes(scans, tmp_path, capsys, monkeypatch):
    out, write, read, seen = tmp_path / "out", stages.write_table, stages.read, []

    def interrupted(file, suffix, *rest):
        if suffix == ".ply":
            raise KeyboardInterrupt
        write(file, suffix, *rest)

    monkeypatch.setattr(stages, "write_table", interrupted)
    assert run("denoise", scans, "-o", out) == 130
    (stale := out / "more" / ".ball1.ply.0123.part").touch()
    monkeypatch.setattr(stages, "write_table", write)
    monkeypatch.setattr(
        stages, "read", lambda job, *x: seen.append(job.source.name) or read(job, *x)
    )
    assert run("denoise", scans, "-o", out, "--json") == 0
    printed = capsys.readouterr()
    assert (seen, stale.exists()) == (["ball1.xyz"], False)
    assert all(json.loads(line)["displacement"] < 1e-3 for line in printed.out.splitlines())
    assert "1 done, 4 already done" in printed.err

    # Other options, or a changed source, are other work, which replaces nothing unasked.
    assert run("denoise", scans, "-o", out, "-k", 30) == 1
    np.save(scans / "ball1.npy", tm.datasets.sphere(999).points)
    assert run("denoise", scans, "-o", out) == 1
    assert run("denoise", scans, "-o", out, "--force") == 0
    assert seen == ["ball1.xyz", "ball1.npy"]


def test_results_never_replace_sources(scans, capsys):
    assert run("denoise", scans, "-o", scans, "--force") == 1
    assert "another folder" in capsys.readouterr().err
    np.savetxt(scans / "ball1.txt", np.load(scans / "ball1.npy"))
    assert run("dimension", *scans.glob("ball1.*"), "-o", scans / "out", "--format", "csv") == 0
    assert {path.name for path in scans.glob("out/*.csv")} == {"ball1.npy.csv", "ball1.txt.csv"}


def test_pieces_give_the_result_of_the_whole(large):
    out = large.with_name("out.npz")
    assert run("estimate", large, "-k", 48, "--chunk", 8000, "-o", out) == 0
    whole, pieces = tm.estimate_geometry(np.load(large), k=48, orient="outward"), np.load(out)
    for name in ("normals", "principal_curvatures", "valid", "tangent_error"):
        np.testing.assert_allclose(pieces[name], getattr(whole, name), atol=2e-3)
    assert np.nanmin(pieces["local_reach"]) == pytest.approx(0.7, rel=0.05)
    assert np.isnan(pieces["local_reach"][11])


def test_two_processes_write_what_one_does(scans, large, tmp_path, capsys):
    np.save(scans / "ball2.npy", tm.datasets.sphere(180_000, dtype=torch.float64).points)
    for command, source, more in ("reach", scans, []), ("estimate", large, ["--chunk", 9000]):
        one, two = (tmp_path / command / name for name in ("one", "two"))
        for folder in (one, two):
            folder.mkdir(parents=True)
        arguments = command, source, *more, "--json", "--device", "cpu", "-o"
        assert run(*arguments, one) == 0
        assert run_twice_over(*arguments, two) == capsys.readouterr().out.replace("/one/", "/two/")
        written = [path for path in one.rglob("*.*") if path.suffix in (".npy", ".ply")]
        assert len(written) == (5 if source == scans else 1)
        assert all(p.read_bytes() == (two / p.relative_to(one)).read_bytes() for p in written)
