"""`compare` and `info`."""

import json
import os
import pty
import subprocess

import numpy as np
import pytest
from cli_support import BACKENDS, call, command, layer_weights, normal
from safetensors.numpy import save_file

SMALL = "attention --heads 4 --seq 24 --dim 16"


def info(**options):
    return json.loads(call(command("info --json"), **options).stdout)


def compare(words, status=0, **arrays):
    return json.loads(call(command(f"compare {words} --seconds 0 --json", **arrays), status).stdout)


def rows_that_ran(report):
    return [row for row in report["results"] if row["status"] != "skipped"]


def usable_targets():
    return [target["name"] for target in info()["targets"] if target["usable"]]


def test_info_says_what_is_chosen_and_why_the_rest_is_not():
    report, text = info(), call(command("info")).stdout
    assert (report["backend"], report["target"]) == ("highway", usable_targets()[0])
    assert [backend["name"] for backend in report["backends"]] == BACKENDS
    assert report["cpu"] in text
    for entry in report["targets"] + report["backends"]:
        assert entry["usable"] == (not entry["reason"])
        assert f"\n{entry['name']} " in text
        assert (entry["reason"] or "") in text


def test_the_environment_sets_the_defaults(monkeypatch):
    last = usable_targets()[-1]
    monkeypatch.setenv("ATTNKIT_TARGET", last)
    monkeypatch.setenv("ATTNKIT_THREADS", "3")
    assert (info()["target"], info()["threads"]) == (last, 3)
    report = compare(SMALL)
    assert [row["target"] for row in report["results"]] == [last, None, None]
    assert report["threads"] == 3
    assert compare(f"{SMALL} --threads 1")["threads"] == 1


def test_no_arguments_give_one_table_of_the_layer():
    result = call(command("compare"))
    assert result.stdout.startswith("self-attention: ")
    assert result.stderr == ""
    rows = [line.split() for line in result.stdout.split("\n\n")[1].splitlines()[1:]]
    expected = [["highway", target] for target in usable_targets()]
    assert [row[:2] for row in rows] == [*expected, ["onednn", "-"], ["reference", "-"]]
    assert rows[-2][5] == "1.00x"
    assert all(0 < float(row[6]) < 1e-5 for row in rows[:-1])


@pytest.mark.parametrize(
    ("words", "flops"),
    [
        ("--batch 3 --seq 10 --hidden 16 --heads 2", 30 * (6 * 16 * 16 + 4 * 10 * 16)),
        (f"{SMALL} --kv-heads 2 --v-dim 8", 2 * 4 * 24 * 24 * (16 + 8)),
        (f"{SMALL} --causal", 4 * 4 * 16 * (24 * 25 // 2)),
        (f"{SMALL} --q-len 2 --window 4,0 --align bottom_right", 4 * 4 * 16 * 2 * 5),
        (f"{SMALL} --batch 2 --kv-lens 3,7", 4 * 4 * 16 * 24 * 10),
        ("attention --heads 2 --dim 8 --q-starts 0,1,4 --kv-starts 0,5,7", 4 * 2 * 8 * (5 + 6)),
        ("gemm --batch 2 --m 3 --n 5 --k 7 --transpose-a", 2 * 2 * 3 * 5 * 7),
        ("linear --rows 3 --in 5 --out 7", 2 * 3 * 5 * 7),
        ("softmax --rows 3 --cols 50 --log", 5 * 3 * 50),
    ],
)
def test_the_figures_follow_from_the_work_and_the_times(words, flops):
    report = compare(words)
    assert (report["flops"], report["agree"]) == (flops, True)
    *checked, reference = rows = rows_that_ran(report)
    onednn = next((row for row in rows if row["backend"] == "onednn"), None)
    assert reference["error"] is None
    assert all(row["error"] < 1e-5 for row in checked)
    for row in rows:
        assert row["gflops"] == pytest.approx(flops / row["seconds"] / 1e9)
        ratio = pytest.approx(onednn["seconds"] / row["seconds"]) if onednn else None
        assert row["speed_vs_onednn"] == ratio


def test_half_types_are_checked_against_an_unrounded_answer():
    for dtype, least, most in (("bf16", 5e-4, 1e-2), ("f16", 5e-5, 1e-3)):
        *checked, _ = rows_that_ran(compare(f"{SMALL} --dtype {dtype}"))
        assert all(least < row["error"] < most for row in checked)


def test_fast_rows_stand_beside_exact_ones():
    rows = rows_that_ran(compare("attention --heads 1 --precision fast --backend highway"))[:-1]
    expected = [(target, mode) for target in usable_targets() for mode in ("exact", "fast")]
    assert [(row["target"], row["precision"]) for row in rows] == expected
    assert all(row["error"] < {"exact": 1e-5, "fast": 1e-3}[row["precision"]] for row in rows)


def test_a_backend_that_declines_says_why():
    words = "attention --heads 2 --dim 8 --q-starts 0,3,9 --causal --sinks 1,2 --softcap 5 --lse"
    (onednn,) = [row for row in compare(words)["results"] if row["backend"] == "onednn"]
    assert onednn["status"] == "skipped"
    assert f"skipped: {onednn['reason']}" in call(command(f"compare {words} --seconds 0")).stdout
    assert onednn["reason"] in call(command(f"compare {words} --backend onednn"), 2).stderr


def test_disagreement_is_status_1():
    report = compare(f"{SMALL} --tolerance 1e-12", status=1)
    assert report["agree"] is False
    assert {row["status"] for row in rows_that_ran(report)[:-1]} == {"disagrees"}


def test_no_check_claims_no_agreement():
    report = compare(f"{SMALL} --no-check")
    assert report["agree"] is None
    assert all(row["error"] is None for row in rows_that_ran(report))


def test_files():
    name = 'a"\x1b\\'
    save_file(layer_weights(prefix=f"{name}."), "w.safetensors")
    layer = f"self-attention --weights w.safetensors --prefix {name}"
    assert "x f32 [4, 8]" in compare(layer, input=normal(4, 8))["description"]
    assert "x f32 [2, 9, 8]" in compare(f"{layer} --seq 9")["description"]
    assert compare("gemm --beta 2", a=normal(3, 4), b=normal(4, 5), c=normal(3, 5))["agree"]
    x = np.array([[0, np.nan, 1], [0, -np.inf, 1]], np.float32)
    assert compare("softmax --log --backend highway", input=x)["agree"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "info, run, compare"),
        ("run", "self-attention, attention"),
        ("run conv", '"conv"'),
        ("run softmax --input x.npy", "--output"),
        ("compare conv", "conv"),
        ("compare --seq 0", "--seq"),
        ("compare --seq 99999999999999999999", "--seq"),
        ("compare --seq 100000000000", "MiB"),
        ("compare --heads 7", "heads"),
        ("compare --target z80", "z80"),
        ("compare attention --q q.npy", "--k"),
        ("compare softmax --input x.npy --rows 4", "excludes"),
        ("compare attention --heads 4 --kv-heads 3", "3"),
    ],
)
def test_bad_calls(words, message):
    result = call(command(words), 2)
    assert message in result.stderr
    assert result.stdout == ""


def test_help():
    assert "softmax" in call(command("compare --help")).stdout
    assert "--kv-lens" in call(command("run attention --help")).stdout


def test_a_long_run_shows_progress_on_a_terminal():
    reader, terminal = pty.openpty()
    line = command(f"compare {SMALL} --seconds 3600")
    with subprocess.Popen(line, stderr=terminal) as child, open(reader, "rb", 0) as screen:
        os.close(terminal)
        try:
            shown = screen.read(200)
        finally:
            child.kill()
    assert shown.startswith(b"\r\x1b[K[")
