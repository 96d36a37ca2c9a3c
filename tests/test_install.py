"""The wheel, outside the checkout, beside only the libraries that an extra asks for.

Those libraries are linked from the running environment, so nothing is downloaded.
"""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def libraries(wheel, extra):
    """The distributions that installing the wheel with `extra` brings, by name."""
    info = next(p for p in zipfile.Path(wheel).iterdir() if p.name.endswith(".dist-info"))
    found, seen = {"defend-fl": metadata.PathDistribution(info)}, set()
    pending = [("defend-fl", extra)]
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        for need in map(Requirement, found[item[0]].requires or ()):
            if not need.marker or need.marker.evaluate({"extra": item[1]}):
                if (name := canonicalize_name(need.name)) not in found:
                    found[name] = metadata.distribution(name)
                pending += [(name, each) for each in ("", *need.extras)]
    del found["defend-fl"]
    return found


@pytest.fixture
def install(wheel, tmp_path):
    """Gives a function that runs a program of a new environment."""

    def make(extra):
        venv.create(home := tmp_path / "venv", symlinks=True)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
        for library in libraries(wheel, extra).values():
            for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
                if not (site / top).exists():
                    (site / top).symlink_to(library.locate_file(top))
        pip = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "-q"]
        offline = ["--no-index", "--no-deps", "--no-compile", "--disable-pip-version-check"]
        subprocess.run([*pip, *offline, wheel], check=True)
        environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

        def run(program, *words, status=0):
            command = [home / "bin" / program, *words]
            done = subprocess.run(
                command, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert done.returncode == status, done.stderr
            return done.stderr if status else done.stdout

        return run

    return make


def test_extras_keep_heavy_libraries_away(wheel):
    heavy = {"torch", "ray", "matplotlib", "onnxruntime"}
    extras = ("", "pki", "report", "vehicle", "server", "all")
    assert {extra: heavy & libraries(wheel, extra).keys() for extra in extras} == {
        "": set(),
        "pki": set(),
        "report": {"matplotlib"},
        "vehicle": {"torch"},
        "server": {"torch"},
        "all": heavy,
    }


def test_the_library_alone_runs_a_strangers_app(install):
    run = install("")
    assert "Excluded nodes:" in run("python", ROOT / "examples" / "run_here.py", "tumours")
    assert "the extra [simulation]" in run("defend", "simulate", status=2)


def test_the_wheel_declares_the_librarys_types(wheel):
    assert "defend_strategy/py.typed" in zipfile.ZipFile(wheel).namelist()


def test_a_simulation_and_its_report_need_nothing_from_the_checkout(install, tmp_path):
    run = install("simulation")
    small = "--model tiny_cnn --clients 4 --rounds 2 --train-size 120 --test-size 60"
    run("defend", "simulate", "--out", "run", *small.split())
    assert run("defend", "report", "run").strip() == str(tmp_path.resolve() / "run/report.html")
    assert "the extra [export]" in run("defend", "export", "run", "--to", "m.onnx", status=2)


@pytest.mark.parametrize(
    ("extra", "package"), [("pki", "pki"), ("vehicle", "client"), ("server", "server")]
)
def test_an_extra_has_all_that_its_package_imports(install, extra, package):
    modules = [
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for path in (ROOT / package).rglob("[a-z]*.py")
    ]
    run = install(extra)
    run("python", "-c", f"import {', '.join(modules)}")
    assert f"usage: defend {extra}" in run("defend", extra, "--help")
