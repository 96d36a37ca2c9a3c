import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_a_row_replaces_its_own_results_and_keeps_the_others(tmp_path):
    out, other = tmp_path / "results.json", {"row": "index", "name": "index", "ratio": 2}
    out.write_text(json.dumps([{"row": "aggregation", "name": "stale"}, other]))
    arguments = "--quick", "aggregation", "upload", "--data", tmp_path / "none", "--out", out
    done = python("-m", "benchmarks", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "not measured: there are no images at" in done.stdout
    kept, *rows = json.loads(out.read_text())
    assert kept == other and all(row["agrees"] and row["ratio"] > 0 for row in rows)
    assert [row["name"] for row in rows if row["target"] == 6] == [
        "fedavg",
        "median",
        "tmean",
        "krum",
    ]


def test_an_unknown_row_is_named():
    done = python("-m", "benchmarks", "agregation")
    assert done.returncode == 2 and "no row 'agregation'" in done.stderr


def test_the_gpu_row_needs_no_flower():
    block = "import sys; sys.modules['flwr'] = None"
    done = python("-c", f"{block}; import benchmarks.__main__, benchmarks.training")
    assert done.returncode == 0, done.stderr
