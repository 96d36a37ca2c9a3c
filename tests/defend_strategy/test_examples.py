"""The example apps, run as they are shipped."""

import difflib
import runpy
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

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


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_default_run_excludes_only_liars_and_nears_the_oracle(benchmark, example):
    liars = benchmark["run_config"](example)["liars"]
    with threadpool_limits(1):
        defended, limit = (
            benchmark["run"](example, server, liars, 0)
            for server in ("defend", "oracle, calibrated")
        )
    assert defended.honest_excluded == 0
    assert defended.liars_excluded >= liars / 2
    assert defended.asr <= limit.asr + 0.03
    assert defended.accuracy >= limit.accuracy - 0.02
