"""The report, in Chromium."""

import json

from defend_cli.main import main
from tests.browser import texts

SCRIPT = "</script><script>alert(1)</script>"
IMAGE = '"><img src=x onerror=alert(1)>{{7*7}}'
ROUNDS = [
    {"a": "accepted", "b": "struck", "c": "missing"},
    {"a": "struck", "b": "excluded", "c": "accepted"},
    {"a": "accepted", "c": "accepted"},
]
TRUTH = json.dumps({"pairs": [[2, 0]], "malicious": {"b": 5}})


def test_a_simulated_run_shows_what_its_folder_holds(show, tmp_path):
    options = "--model tiny_cnn --train head --defense defend-paper --clients 8 --per-round 8"
    sizes = "--rounds 8 --task unevenness --train-size 300 --test-size 60"
    assert main(["simulate", *f"{options} {sizes}".split(), "--out", str(tmp_path / "run")]) == 0
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    page = show(tmp_path / "run")
    rates = [f"{summary[key]:.1%}" for key in ("gacc", "srec", "asr")]
    assert texts(page, ".tiles dt + dd")[:2] == [rates[0], rates[2]]
    assert f"{rates[1]} right" in page.inner_text(".tiles .pair")
    assert texts(page, "[data-part=excluded] a") == summary["excluded"]
    assert "The images are synthetic." in page.inner_text("header")
    page.fill(".slider input", "1")
    assert page.locator("[data-part=round] .dot").count() == 8
    assert page.locator("[data-part=round] circle.ring").count() == summary["attackers"]
    assert page.locator(".bars i.series1").count() == 2


def test_a_deployment_shows_rounds_and_evidence_without_a_truth(show, write_run, tmp_path):
    page = show(write_run(tmp_path / "run", ROUNDS))
    assert texts(page, "[data-part=excluded]") == ["1 of 3 vehicles. b"]
    assert texts(page, ".tiles dt + dd") == ["93.3%", "20.0%"]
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

    assert texts(page, "[data-part=round-verdicts] tbody tr") == [
        "b excluded 0.00 excluded over dry pull 1.25 odds inf",
        "a struck 0.60 struck over dry pull 1.25 odds inf",
        "c accepted rolled back 0.85 accepted over dry pull 1.25 odds inf",
    ]

    page.click("[data-part=round] .dot.excluded")
    page.wait_for_selector(".record:visible")
    assert texts(page, ".record tbody tr") == [
        "1 2001-09-09 01:46:40 struck 0.60 struck over dry pull 1.25 odds inf",
        "2 2001-09-09 01:46:40 excluded 0.00 excluded over dry pull 1.25 odds inf",
    ]
    page.get_by_text("Back to the report").click()
    page.select_option("select", "Struck, not excluded")
    assert texts(page, ".vehicles .name") == ["a"]
    page.locator("[data-part=verdicts] g").nth(2).click()
    assert "Updates: 2 accepted. No pair was suspected." in page.inner_text("[data-part=round]")


def test_names_stay_text(show, write_run, tmp_path):
    rounds = [{SCRIPT: "struck", IMAGE: "excluded", "=1+1": "accepted", "__proto__": "dropped"}]
    for name, defence in ("<script>", SCRIPT), ("<b>=", IMAGE):
        write_run(tmp_path / "runs" / name, rounds, (SCRIPT, "=1+1", IMAGE), defense=defence)
    page = show(tmp_path / "runs")
    assert texts(page, "nav button") == ["<b>=", "<script>"]
    assert texts(page, ".run:visible .confusion th[scope=row]") == [SCRIPT, "=1+1", IMAGE]
    assert texts(page, ".run:visible .vehicles .name") == [IMAGE, SCRIPT, "=1+1", "__proto__"]
    page.locator(".run:visible .name").first.click()
    assert page.inner_text(".record:visible h1") == f"Vehicle {IMAGE}"
    assert f"excluded over {SCRIPT}" in page.inner_text(".record:visible .turns")
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_ten_thousand_vehicles(show, write_run, tmp_path):
    names = [f"{number:032x}" for number in range(10_000)]
    rounds = [
        {name: "accepted" if at % 4 else status for at, name in enumerate(names)}
        for status in ("struck", "excluded")
    ]
    page = show(write_run(tmp_path / "run", rounds))
    assert page.inner_text("[data-part=excluded]").startswith("2,500 of 10,000 vehicles.")
    assert (tmp_path / "page.html").stat().st_size < 2**20
    page.get_by_text("and 2,460 more").click()
    page.locator("[data-part=vehicles]").get_by_text("Next").click()
    assert texts(page, ".vehicles .name") == names[60:120:4]
    page.select_option("select", "All vehicles")
    page.fill("[type=search]", names[9999])
    assert texts(page, ".story") == [
        "Not excluded. Accepted in 2 of its 2 rounds, 1 of them rolled back."
    ]


def test_a_sweep_shows_means_over_seeds(show, write_run, tmp_path):
    for defence, slope in ("fedavg", 2), ("defend", 0):
        for level in 1, 2, 3:
            for seed in 0, 1:
                chosen = {"defense": defence, "malicious": level / 10, "seed": seed}
                path = tmp_path / "sweep" / defence / f"{level}-{seed}"
                write_run(path, ROUNDS, truth=TRUTH, errors=slope * level + seed, **chosen)
    write_run(tmp_path / "sweep/stopped", [])
    page = show(tmp_path / "sweep")
    assert "5.0% with defend, and 45.0% with fedavg" in page.inner_text("h1")
    assert "until they finish: stopped" in page.inner_text("header")
    assert texts(page, "tbody tr")[0] == (
        "fedavg, malicious 0.1 0 and 1 91.7% ± 2.4 75.0% ± 7.1 25.0% ± 7.1 1 of 1 0"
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
        ("busy", "Do not ship: the model looks poisoned."),
        ("idle", "No round has finished yet."),
        ("quiet", "Fit to ship: no sign of poisoning."),
    ]:
        page.get_by_role("button", name=name).click()
        assert texts(page, ".headline:visible") == [headline]
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert "Only the 32 weakest of 40 classes" in page.inner_text(".run:visible")


def test_the_first_screen_holds_the_verdict_each_pair_and_the_vehicles(show, write_run, tmp_path):
    tags = [f"{number:02x}" * 16 for number in range(27)]
    rounds = [
        dict.fromkeys(tags[:26], status) | {tags[26]: "dropped"}
        for status in ("accepted", "accepted", "accepted", "struck", "excluded")
    ]
    recall = {"images": 50, "old": 0.9, "new": 0.54, "p_worse": 0.001, "worse": True}
    gate = {"ship": False, "reason": "water fell", "images": "test", "baseline": "the last release"}
    path = write_run(
        tmp_path / "run",
        rounds,
        matrix=[[100, 0, 0], [9, 91, 0], [46, 0, 54]],
        pairs=[[2, 0], [1, 0]],
        campaign="c1",
        gate=gate | {"classes": {"water": recall}},
        events=[{"kind": "reinstatement", "tag": tags[25]}],
    )
    page = show(path)
    page.set_viewport_size({"width": 1280, "height": 720})
    assert page.evaluate("document.querySelector('header').getBoundingClientRect().bottom") <= 720
    assert page.inner_text(".verdict.stop h1") == "Do not ship: the release gate held this model."
    assert "Held. Water fell." in page.inner_text(".verdict")
    assert texts(page, ".pair.stop dt + dd, .pair.go dt + dd") == ["46.0%", "9.0%"]
    assert texts(page, ".tiles .stop dt + dd") == ["46.0%"]
    assert texts(page, "[data-part=excluded] a") == [tag[:8] for tag in tags[:25]]
    assert texts(page, "[data-part=reinstated] a") == [tags[25][:8]]
    assert texts(page, "[data-part=dropped] a") == [tags[26][:8]]
    assert "defend pki list PKI_FOLDER --campaign c1" in page.inner_text("header")
    assert texts(page, ".gate tbody tr") == ["water 50 90.0% 54.0% worse"]

    page.emulate_media(media="print")
    printed = page.inner_text("body")
    assert all(tag in printed for tag in tags[:26])
    page.goto(page.url + f"#vehicle={tags[25]}")
    page.reload()
    page.wait_for_selector(".record:visible")
    printed = page.inner_text("body")
    assert "Excluded in round 5: excluded over dry. Reinstated after round 5." in printed
    assert tags[25] in printed and tags[0][:8] not in printed


def test_the_keyboard_reaches_everything_and_keeps_its_focus(show, write_run, tmp_path):
    names = [f"v{number:02}" for number in range(20)]
    page = show(write_run(tmp_path / "run", [dict.fromkeys(names, "accepted")] * 3))
    focused = "document.activeElement.textContent"

    page.keyboard.press("Tab")
    page.keyboard.press("ArrowLeft")
    assert texts(page, ".tip:visible")[0].startswith("Round 2, rolled back")
    for _ in range(60):
        if page.evaluate(focused) == "Next":
            break
        page.keyboard.press("Tab")
    for _ in range(2):
        page.keyboard.press("Enter")
        assert texts(page, "[data-part=round-verdicts] a") == names[15:]
        assert page.evaluate(focused) == "Next"
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    page.wait_for_selector(".record:visible")
    assert page.evaluate(focused) == "Vehicle v19"
    page.go_back()
    page.wait_for_selector(".run:visible")
    assert page.evaluate(focused) == "v19"


def test_verdicts_differ_in_shape_and_not_only_in_colour(show, write_run, tmp_path):
    page = show(write_run(tmp_path / "run", [{"a": "dropped", "b": "struck", "c": "accepted"}]))
    look = "dot => [dot.tagName, getComputedStyle(dot).stroke === 'none']"
    looks = [
        tuple(page.locator(f"[data-part=round] .dot.{status}").evaluate(look))
        for status in ("dropped", "struck", "accepted")
    ]
    assert len(set(looks)) == 3
