"""Make the manual's pictures from real runs: `make pictures`. It needs Chromium."""

import json
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import perfev

FOLDER = Path(__file__).parent


def parse(text: str) -> list[dict[str, str]]:
    rows: list[dict[str, str]] = json.loads(text)
    return [row for row in rows if re.fullmatch(r"item \d*[02468]", row["name"])]


def rank(rows: list[dict[str, str]]) -> np.ndarray:
    scores = np.random.default_rng(0).random(len(rows) * 60)
    return np.argsort(np.sin(scores))


def serve() -> None:
    text = json.dumps([{"name": f"item {number}"} for number in range(100_000)])
    rank(parse(text))


def flame_graph() -> None:
    serve()  # so that the picture shows no imports
    with perfev.profile(target=perfev.Thread()) as profile:
        for _ in range(5):
            serve()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "profile.html")
        profile.write(path)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 400})
        page.goto(path.as_uri())
        page.screenshot(path=FOLDER / "flame-graph.png")
        browser.close()


def addresses() -> None:
    with perfev.Sampler("minor-faults", fields=["time", "addr", "data_page_size"]) as sampler:
        first = np.ones(24 << 20, np.uint8)
        first.copy()
    perfev.plot.addresses(sampler.recording).figure.savefig(FOLDER / "addresses.png", dpi=90)


if __name__ == "__main__":
    flame_graph()
    addresses()
