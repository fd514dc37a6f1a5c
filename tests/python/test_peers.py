"""The comparison with other libraries, on tiny shapes."""

import json
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TINY_TABLES = {
    "self_attention": "name,batch,seq,hidden,heads\none,2,9,16,1\ntwo,1,9,16,2",
    "attention": (
        "name,group,batch,q_heads,kv_heads,q_len,kv_len,dim,v_dim,causal,window_left\n"
        "plain,dense,2,1,1,9,9,16,16,0,\n"
        "narrow-v,causal,1,6,6,9,9,16,8,1,\n"
        "chunk,causal,1,6,2,3,9,16,16,1,\n"
        "sliding,window,1,6,2,9,9,16,16,1,2\n"
        "llama-decode,decode,2,6,2,1,9,16,16,0,"
    ),
    "linear": "name,rows,out,in\nfew,3,8,16",
    "softmax": "name,rows,cols\nrows,3,17",
}


def peers(*arguments):
    return subprocess.run([ROOT / "dev", "peers", *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    for name, text in TINY_TABLES.items():
        (folder / f"{name}.csv").write_text(text)
    done = peers("--shapes", folder, "--output", folder, "--rounds", "1", "--threads", "2")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


def test_every_form_of_every_library_gives_the_right_answer(folder):
    run = json.loads((folder / "peers.json").read_text())
    f32_rows = [row for row in run["rows"] if row["case"]["dtype"] == "f32"]
    assert len(f32_rows) == 2 + 5 + 1 + 4 + 1
    for row in f32_rows:
        assert [entry for entry in row["entries"] if entry["problem"]] == [], row["case"]
        has_blas = row["case"]["table"] in ("linear", "gemm")
        assert len({entry["library"] for entry in row["entries"]}) == 4 + has_blas
    assert (folder / "peers.png").read_bytes().startswith(b"\x89PNG")


def test_the_summary_takes_the_fastest_peer_and_the_geometric_mean(folder, tmp_path):
    run = json.loads((folder / "peers.json").read_text())
    run["rows"] = [row for row in run["rows"] if row["case"]["table"] == "gemm"]
    for row, ratio in zip(run["rows"], (0.5, 2, 4, 4)):
        for entry in row["entries"]:
            entry["turns"] = [99, {"attnkit": 1, "OpenBLAS": ratio}.get(entry["library"], 9)]
    (tmp_path / "run.json").write_text(json.dumps(run))
    report = peers("--from-json", tmp_path / "run.json", "--output", tmp_path).stdout
    cells = [cell.strip() for cell in report.splitlines()[-1].split("|")[2:-1]]
    times = "\N{MULTIPLICATION SIGN}"
    assert cells == [f"2.00{times}", f"0.50{times} few/nn/f32", f"1.00{times}", "no"]


def test_an_unknown_shape_is_refused_with_the_known_ones():
    done = peers("--shape", "bert", "bret")
    assert done.returncode == 2
    assert "llama-decode" in done.stderr


def test_decode_is_held_to_the_best_bandwidth_and_shown_against_that_of_its_turns(folder, tmp_path):
    run = json.loads((folder / "peers.json").read_text())
    (row,) = run["rows"] = [row for row in run["rows"] if row["read_bandwidth"] > 0]
    assert row["case"]["shape"] == "llama-decode"
    for entry in row["entries"]:
        entry["turns"] = [1]
    bytes_moved = 4 * 2 * 16 * (2 * 6 + 2 * 2 * 9)
    run["read_bandwidth"], row["read_bandwidth"] = 2 * bytes_moved, 1.25 * bytes_moved
    (tmp_path / "run.json").write_text(json.dumps(run))
    report = peers("--from-json", tmp_path / "run.json", "--output", tmp_path).stdout
    best, meanwhile = ([c.strip() for c in line.split("|")] for line in report.splitlines()[-2:])
    assert (best[2], best[5]) == ("50%", "no")
    assert (meanwhile[2], meanwhile[5]) == ("80%", "")
