"""Runs the examples of README.md and docs/, each page in a folder of its own.

That folder starts with images in `roads` and a finished run in `runs/first`. A Python or TOML
block whose first line is `# NAME.py` or `# NAME.toml` is saved there for the commands after it.
Every `defend` command is parsed. Those that need no fleet are also run, simulations in miniature.
The tutorial needs a fleet throughout, so test_tutorial.py runs it.
"""

import pkgutil
import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from defend_cli.main import build_parser, main
from defend_cli.options import read_settings
from road_task.data.layout import find_images
from testbed.sweep.plan import read_plan

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
HERE_DOCUMENT = re.compile(r"^cat > (\S+) <<'END'\n(.*?)^END$", re.MULTILINE | re.DOTALL)
RUN_HERE = {"data", "simulate", "status", "explain", "report", "export", "predict"}
RUN_HERE |= {"evaluate", "labels"}
MINIATURE = shlex.split(
    "--model tiny_cnn --image-size 32 --device cpu --engine local --rounds 2 "
    "--epochs 1 --per-round 6 --samples-per-client 20 --train-size 30 --test-size 12"
)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("start"), np.random.default_rng(0)
    for name in "dry", "wet", "water":
        (folder / "roads" / name).mkdir(parents=True)
        for number in range(25):
            image = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8))
            image.save(folder / "roads" / name / f"{number}.png")
    first = ["--out", str(folder / "runs/first"), "--per-round", "100", "--rounds", "1"]
    first += ["--classes", "dry,wet,water"]
    assert main(["simulate", *MINIATURE, *first]) == 0
    return folder


def run_defend(words, only_parse):
    if words == ["--version"]:
        return
    args = build_parser(words[:1]).parse_args(words)
    if only_parse:
        return
    if words[0] in ("simulate", "testbed"):
        settings = read_settings(args, args.declared)
    if words[0] == "sweep":
        assert read_plan(args.file if args.file.exists() else ROOT / args.file)
    if words[0] == "simulate":
        words = [*words, *MINIATURE]
        if settings.data and not settings.data.exists():
            words += ["--data", "roads"]
        if not settings.resume:
            shutil.rmtree(settings.out, ignore_errors=True)
    if words[0] in RUN_HERE:
        assert main(words) == 0, shlex.join(words)


def run_shell(text, only_parse):
    for name, content in HERE_DOCUMENT.findall(text):
        Path(name).write_text(content, "utf-8")
    text = re.sub(r" 2?> \S+", "", HERE_DOCUMENT.sub("", text))
    for line in text.replace("\\\n", " ").splitlines():
        for command in re.split(r" (?:&&|\|) ", line.strip().removeprefix("$ ")):
            program, *words = shlex.split(command.removesuffix("&"), comments=True) or [""]
            if Path(program).name == "defend":
                run_defend(words, only_parse)
            elif program == "make":
                assert re.search(
                    rf"^{words[0]}\b.*:", (ROOT / "Makefile").read_text(), re.MULTILINE
                )
            elif Path(program).name == "python" and words[0].endswith(".py"):
                assert (ROOT / words[0]).is_file() or Path(words[0]).is_file()
            for named in re.findall(r"(?:defend-fl|\.)\[([\w,]+)\]", command):
                assert set(named.split(",")) <= EXTRAS.keys()


def run_block(language, text, names, only_parse):
    named = re.match(r"# ([\w-]+\.(?:py|toml))\n", text)
    path = Path(named[1] if named else f"example.{language}")
    path.write_text(text, "utf-8")
    if language in ("sh", "bash"):
        run_shell(text, only_parse)
    elif language == "python":
        names |= runpy.run_path(str(path), names, run_name="__main__")
    elif language == "toml":
        tomllib.loads(text)
    elif language == "csv":
        assert not find_images(path).skipped
    elif language == "diff":
        app = (ROOT / "examples/digits/digits_app/server_app.py").read_text().splitlines()
        assert {line[1:] for line in text.splitlines() if line[:1] == "+"} <= set(app)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_work(page, start, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(start, tmp_path / "work"))
    names = {}  # a Python block may use what an earlier one of its page has defined
    for language, text in BLOCK.findall(page.read_text("utf-8")):
        run_block(language, text, names, only_parse=page.name == "tutorial.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    "name",
    [
        "defend_cli.reference:page",
        "defend_strategy:Defend",
        "defend_strategy:SetupError",
        "defend_strategy:TooFewClients",
        "defend_strategy.channel:PlainChannel",
        "defend_strategy.interface:Decision",
        "defend_strategy.interface:Defence.rate",
        "defend_strategy.interface:keep_or_drop",
        "defend_strategy.weights:lengths",
        "defend_strategy.weights:mean",
        "defend_strategy.weights:trained",
        "server.store:RunFolder",
        "testbed.attack:Attack",
    ],
)
def test_a_name_that_the_first_releases_docs_show_still_imports(name):
    assert callable(pkgutil.resolve_name(name))
