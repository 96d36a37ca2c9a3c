"""Options, config files and the answers to mistakes in them."""

import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from defend_cli import reference
from defend_cli.commands.simulate import Options
from defend_cli.main import build_parser, main
from defend_cli.options import read_settings
from defend_common.config import MAX_BYTES
from defend_common.setting_names import option_of

CLEAN = 'out = "runs/é"\nper-round = 5\nflip = ["water:dry", "ice:wet"]\nresume = true\n'


@pytest.fixture
def read(tmp_path):
    def run(text, *words, base=None):
        (tmp_path / "run.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        words = ["simulate", "--config", str(tmp_path / "run.toml"), *words]
        return read_settings(build_parser(words[:1]).parse_args(words), Options, base)

    return run


def test_every_option_can_be_in_the_file(read):
    chosen = {"data": "d", "task": "material", "classes": "a,b", "flip": "a:b", "out": "o"}
    chosen |= {"rare_class": "a", "calibrate": True, "from_": "earlier", "cost": "a:b=2"}
    unset = [name for name, field in Options.model_fields.items() if field.default is None]
    options = Options.model_validate(dict.fromkeys(unset, 20) | chosen)
    values = options.model_dump(mode="json")
    assert read(tomli_w.dumps(values)) == options
    words = [
        f"--{'no-' * (value is False)}{option_of(name)}"
        + ("" if isinstance(value, bool) else f"={chosen.get(name, value)}")
        for name, value in values.items()
        if value != []
    ]
    assert read("", *words) == options


def test_options_override_the_file_and_the_file_a_stored_run(read):
    stored = {"per_round": 9, "seed": 4, "from_another_release": 1}
    options = read(CLEAN, "--flip", "a:b", "--flip", "c:d", "--no-resume", base=stored)
    assert (options.flip, options.resume) == (("a:b", "c:d"), False)
    assert (options.per_round, options.seed) == (5, 4)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("per-round", "Per_Round"),
        CLEAN.replace("per-round", "--per-round"),
        CLEAN.replace("5", '"5"').replace('["water:dry", "ice:wet"]', '"water:dry, ice:wet"'),
    ],
)
def test_a_file_as_people_write_it_reads_like_the_clean_one(read, text):
    assert read(text) == read(CLEAN)


def test_both_spellings_of_defence_and_a_keyword_and_an_unset_switch(read):
    from_file = read(CLEAN + "defence = 'krum'\nfrom = 'earlier'")
    assert (from_file.defense, from_file.from_, from_file.calibrate) == (
        "krum",
        Path("earlier"),
        None,
    )
    assert read(CLEAN, "--defence", "krum", "--from", "earlier") == from_file
    assert [read(CLEAN, word).calibrate for word in ("--calibrate", "--no-calibrate")] == [
        True,
        False,
    ]


def test_a_path_may_start_at_the_home_folder(read):
    assert read('out = "~/run"').out == Path.home() / "run"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("defens = 'krum'", "no setting 'defens'; did you mean 'defense'"),
        ("defence = 'krum'\ndefense = 'flame'", "given twice"),
        ("task = 'frction'", "did you mean 'friction'"),
        ("per_round = 6", "given twice"),
        ("rounds = 1.000", "rounds = 1.0: must be a whole number"),
        ("rounds = true", "must be a number"),
        ("malicious = 30", "malicious = 30: must be less than or equal to 1"),
        ("malicious = '30%'", "plain number"),
        ("alpha = 0,3", "line 5.*'alpha = 0,3'"),
        ("alpha = nan", "finite"),
        ("data = ''", "must name a file or folder"),
        ("[training]\nrounds = 3", r"under no \[heading\]"),
        ("a = " + "[" * 2000, "nested too deeply"),
        ("a." * 200 + "b = 1", "past the limit"),
        ("#\n" * MAX_BYTES, "limit of 256 KiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_in_the_file_is_named(read, line, message):
    with pytest.raises(ValueError, match=rf"run\.toml.*{message}"):
        read(CLEAN + line)


def test_another_encoding_is_refused(read):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(CLEAN.encode("utf-16"))


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("simulat", "simulate"),
        ("simulate --per_round=3", "--per-round"),
        ("data inspct x", "inspect"),
        ("data inspect x --jsno", "--json"),
        ("data inspect x --task Friction", "friction"),
    ],
)
def test_a_typing_mistake_gets_the_nearest_name(capsys, words, meant):
    with pytest.raises(SystemExit, match="2"):
        main(words.split())
    assert f"did you mean {meant!r}?" in capsys.readouterr().err


def test_help_imports_no_library():
    code = (
        "import sys; before = set(sys.modules); import defend_cli.main as m; m.build_parser([]);"
        "print(*{name.partition('.')[0] for name in sys.modules.keys() - before})"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert set(imported) - sys.stdlib_module_names == {"defend_cli", "defend_common", "defend_wire"}


def test_the_reference_is_current():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text("utf-8")
    assert page == reference.page(), "run: python -m defend_cli.reference > docs/settings.md"
