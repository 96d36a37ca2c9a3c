"""The example apps, run as they are shipped."""

import difflib
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ["digits", "stripes", "tumours"]


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(ROOT / "benchmarks" / "library.py"))


@pytest.mark.parametrize("example", EXAMPLES)
def test_defend_replaces_fedavg_in_at_most_ten_lines(example):
    before, after = (
        (ROOT / "examples" / example / f"{example}_app" / name).read_text().splitlines()
        for name in ("server_app_fedavg.py", "server_app.py")
    )
    assert 0 < sum(line[0] in "+-" for line in difflib.ndiff(before, after)) <= 10
