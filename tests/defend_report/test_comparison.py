"""Which runs a comparison ranks, and what it says of them."""

import html
import json
import re
import shutil

import pytest

ROUNDS = [{"a": "accepted", "b": "struck"}]
ATTACKED = json.dumps({"pairs": [[1, 0]], "malicious": {"b": 9}})


@pytest.fixture
def add(write_run, tmp_path):
    """Adds a run whose model misreads `asr` and `reverse` percent of 1,000 images a class."""

    def write(defence, asr, reverse=5, truth=ATTACKED, **settings):
        matrix = [[1000 - 10 * reverse, 10 * reverse], [10 * asr, 1000 - 10 * asr]]
        path = tmp_path / f"{defence}{len(list(tmp_path.iterdir()))}"
        classes = ("dry", "water")
        return write_run(path, ROUNDS, classes, truth, matrix=matrix, defense=defence, **settings)

    return write


@pytest.fixture
def read(defend, tmp_path):
    def text():
        defend("report", tmp_path)
        page = (tmp_path / "report.html").read_text().partition("<main>")[2].partition("<nav")[0]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())

    return text


@pytest.mark.parametrize("other", [{"seed": 1}, {"attack": "half"}, {"data": "easy"}])
def test_only_runs_that_met_as_equals_are_ranked(add, read, other):
    add("fedavg", 50)
    add("defend", 1, **other)
    assert "No defences are ranked" in read()
    add("defend", 9)
    assert "success rate is 9.0% with defend, and 50.0% with fedavg." in read()


def test_a_defence_without_the_others_seeds_is_named(add, read):
    add("fedavg", 50)
    add("defend", 9)
    add("krum", 1, seed=7)
    assert "Not ranked, for lack of the same seeds and attack: krum." in read()


def test_clean_runs_stand_apart(add, read):
    add("fedavg", 50)
    add("defend", 9)
    add("defend", 1, truth=json.dumps({"pairs": [[1, 0]], "malicious": {}}), malicious=0)
    text = read()
    assert "9.0% with defend, and 50.0% with fedavg" in text
    assert re.search(r"Under attack .* Without attackers defend2", text)


def test_a_copy_counts_once_and_a_repeat_is_no_seed(add, read, tmp_path):
    add("fedavg", 50)
    shutil.copytree(add("defend", 9), tmp_path / "a-backup-of-it")
    add("defend", 30)
    text = read()
    assert "a-backup-of-it is a copy of defend1." in text and "repeat 2" in text
    assert "9.0% with defend" in text and "one seed" in text and "±" not in text


@pytest.mark.parametrize(
    ("defend_asr", "krum_asr", "noise"),
    [
        ([9], [10], True),
        ([9], [20], False),
        ([2, 16, 3], [18, 3, 14], True),
        ([2, 5], [12, 14], False),
    ],
)
def test_a_difference_within_the_noise_is_called_so(add, read, defend_asr, krum_asr, noise):
    for seed, (ours, theirs) in enumerate(zip(defend_asr, krum_asr, strict=True)):
        add("defend", ours, seed=seed)
        add("krum", theirs, seed=seed)
    assert ("within the noise" in read()) == noise


@pytest.mark.parametrize("reverse", [100, 45])
def test_a_damaged_model_never_wins_by_its_low_asr(add, read, reverse):
    add("fedavg", 50)
    add("defend", 9)
    add("krum", 0, reverse)
    text = read()
    assert "9.0% with defend, and 50.0% with fedavg" in text and "krum is not ranked" in text


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("run.json", "[]"),
        ("run.json", '{"format": 1}'),
        ("run.json", '{"format": 99}'),
        ("summary.json", '{"rounds": 1}'),
        ("truth.json", '{"pairs": [[7, 0]], "malicious": {}}'),
        ("rounds/000001.json", "{}"),
        ("rounds/000001.json", None),
        ("checkpoint.safetensors", "x"),
        ("checkpoint.safetensors", None),
    ],
)
def test_a_damaged_run_is_named_and_left_out(add, read, defend, file, content):
    add("fedavg", 50)
    add("defend", 9)
    path = add("krum", 1) / file
    path.write_text(content) if content else path.unlink()
    text = read()
    assert "because it is damaged: krum2" in text and "9.0% with defend" in text
    assert "krum2" in defend("status", str(path).removesuffix(file), status=2)
