"""The report, in Chromium."""

import json

import pytest

from defend_cli.main import main

SCRIPT = "</script><script>alert(1)</script>"
IMAGE = '"><img src=x onerror=alert(1)>{{7*7}}'
ROUNDS = [
    {"a": "accepted", "b": "struck", "c": "missing"},
    {"a": "struck", "b": "excluded", "c": "accepted"},
    {"a": "accepted", "c": "accepted"},
]
TRUTH = json.dumps({"pairs": [[2, 0]], "malicious": {"b": 5}})


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some folders. Any error, dialog or further request fails the test."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.is_navigation_request() or faults.append(r.url))

    def open_report(*folders):
        assert main(["report", *map(str, folders), "--to", str(tmp_path / "page.html")]) == 0
        page.goto((tmp_path / "page.html").as_uri())
        page.wait_for_selector("body[data-drawn]")
        return page

    yield open_report
    page.close()
    assert faults == []


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_inner_texts()]


def test_a_simulated_run_shows_what_its_folder_holds(show, tmp_path):
    options = "--model tiny_cnn --train head --defense defend-paper --clients 8 --per-round 8"
    sizes = "--rounds 8 --task unevenness --train-size 300 --test-size 60"
    assert main(["simulate", *f"{options} {sizes}".split(), "--out", str(tmp_path / "run")]) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    page = show(tmp_path / "run")
    rates = [f"{summary[key]:.1%}" for key in ("gacc", "srec", "asr")]
    assert texts(page, ".tiles dt + dd") == [*rates, str(len(summary["excluded"]))]
    assert "The images are synthetic." in page.inner_text("header")
    page.fill(".slider input", "1")
    assert page.locator("[data-part=round] .dot").count() == 8
    assert page.locator("[data-part=round] path.dot").count() == summary["attackers"]
    assert page.locator(".bars i.struck").count() == 2


def test_a_deployment_shows_rounds_and_evidence_without_a_truth(show, write_run, tmp_path):
    page = show(write_run(tmp_path / "run", ROUNDS))
    assert page.inner_text("h1") == "The defence excluded 1 of 3 vehicles."
    assert texts(page, ".tiles dt + dd") == ["93.3%", "80.0%", "20.0%", "1"]
    assert "became conclusive in round 2." in page.inner_text("header")
    assert texts(page, ".confusion .pair") == ["20"]
    assert page.locator("path.rollback").count() == 3
    assert "Suspected: water labelled as dry. The new" in page.inner_text("[data-part=round]")
    assert "Earlier updates of b were taken out" in page.inner_text("[data-part=round]")
    assert texts(page, "[data-part=round] .facts:visible") == [
        "attack found: water as dry fence 2.5"
    ]
    assert "Its earlier updates were taken out in round 2." in texts(page, ".story")[0]
    page.locator(".charts svg").nth(2).hover()
    assert texts(page, ".tip:visible") == ["Round 2, rolled back 20.0% validation images"]

    page.click("[data-part=round] .dot.excluded")
    page.wait_for_selector(".turns")
    assert texts(page, ".vehicle[open] tr")[1:] == [
        "1 struck 0.60 struck over dry pull 1.25 odds inf",
        "2 excluded 0.00 excluded over dry pull 1.25 odds inf",
    ]
    page.select_option("select", "Struck, not excluded")
    assert texts(page, ".name") == ["a"]
    page.locator("[data-part=verdicts] g").nth(2).click()
    assert "Updates: 2 accepted. No pair was suspected." in page.inner_text("[data-part=round]")


def test_names_stay_text(show, write_run, tmp_path):
    rounds = [{SCRIPT: "struck", IMAGE: "excluded", "=1+1": "accepted", "__proto__": "dropped"}]
    for name, defence in ("<script>", SCRIPT), ("<b>=", IMAGE):
        write_run(tmp_path / "runs" / name, rounds, (SCRIPT, "=1+1", IMAGE), defense=defence)
    page = show(tmp_path / "runs")
    assert texts(page, "nav button") == ["<b>=", "<script>"]
    assert texts(page, ".run:visible .confusion th[scope=row]") == [SCRIPT, "=1+1", IMAGE]
    assert texts(page, ".run:visible .name") == [IMAGE, SCRIPT, "=1+1", "__proto__"]
    page.locator(".run:visible .name").first.click()
    assert f"excluded over {SCRIPT}" in page.inner_text(".turns")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_ten_thousand_vehicles(show, write_run, tmp_path):
    names = [f"{number:032x}" for number in range(10_000)]
    rounds = [
        {name: "accepted" if at % 4 else status for at, name in enumerate(names)}
        for status in ("struck", "excluded")
    ]
    page = show(write_run(tmp_path / "run", rounds))
    assert page.inner_text("h1") == "The defence excluded 2,500 of 10,000 vehicles."
    assert (tmp_path / "page.html").stat().st_size < 2**20
    page.get_by_text("Next").click()
    assert texts(page, ".name") == names[60:120:4]
    page.fill("[type=search]", names[9999])
    assert texts(page, ".story") == ["Not excluded. Accepted in 2 of its 2 rounds."]


def test_a_sweep_shows_means_over_seeds(show, write_run, tmp_path):
    for defence, slope in ("fedavg", 2), ("defend", 0):
        for level in 1, 2, 3:
            for seed in 0, 1:
                chosen = {"defense": defence, "malicious": level / 10, "seed": seed}
                path = tmp_path / "sweep" / defence / f"{level}-{seed}"
                write_run(path, ROUNDS, truth=TRUTH, errors=slope * level + seed, **chosen)
    write_run(tmp_path / "sweep/stopped", [])
    page = show(tmp_path / "sweep")
    assert page.inner_text("h1").endswith("5.0% with defend, and 45.0% with fedavg.")
    assert "until they finish: stopped" in page.inner_text("header")
    assert texts(page, "tbody tr")[0] == (
        "fedavg, malicious 0.1 2 91.7% ± 2.4 75.0% ± 7.1 25.0% ± 7.1 1 of 1 0"
    )
    assert page.locator("[data-part=shares] .dot").count() == 3 * 6
    page.locator("[type=checkbox]").first.uncheck()
    assert page.locator("[data-part=curves] polyline").count() == 3 * 5


def test_a_comparison_opens_each_run_and_fits_a_phone(show, write_run, tmp_path):
    idle = write_run(tmp_path / "idle", [])
    quiet = write_run(tmp_path / "quiet", [{"a": "accepted"}], [f"c{n}" for n in range(40)])
    page = show(idle, quiet, write_run(tmp_path / "busy", ROUNDS, truth=TRUTH))
    assert texts(page, "[aria-pressed=true]") == ["busy"]
    page.set_viewport_size({"width": 380, "height": 700})
    for name, headline in [
        ("busy", "The defence excluded 1 of 1 attacker, and no honest vehicles."),
        ("idle", "No round has finished yet."),
        ("quiet", "1 vehicle took part, and none was excluded."),
    ]:
        page.get_by_role("button", name=name).click()
        assert texts(page, ".headline:visible") == [headline]
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert "Only the 32 weakest of 40 classes" in page.inner_text(".run:visible")
