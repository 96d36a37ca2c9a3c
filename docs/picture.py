"""Makes docs/report.png, the report's first screen for a run on synthetic images.

It needs Chromium, and downloads ResNet-18's weights once.
"""

import io
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright

from defend_report.page import write_report
from testbed.settings import SimulationSettings
from testbed.simulation import simulate

RUN = {"task": "friction", "train": "head", "image_size": 32, "samples_per_client": 300}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]

if not (chromium := shutil.which("chromium")):
    raise SystemExit("Install Chromium first.")
with TemporaryDirectory() as folder, sync_playwright() as playwright:
    run = Path(folder, "defended")
    simulate(SimulationSettings.model_validate(RUN), run)
    write_report([run], run / "report.html")
    browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
    page = browser.new_page(viewport={"width": 1100, "height": 1000})
    page.goto((run / "report.html").as_uri())
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    bottom = page.evaluate("document.querySelector('.charts').getBoundingClientRect().bottom")
    shot = page.screenshot(clip={"x": 0, "y": 0, "width": 1100, "height": bottom + 36})
picture = Image.open(io.BytesIO(shot)).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
picture.save(Path(__file__).with_name("report.png"), optimize=True)
