"""Measures how soon the page of a large call tree can be used, against the page of a tiny one.

    python -m benchmarks.page [CONTEXTS ...]

Every context is a call with time of its own, which is the worst case: lines would not become rows.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from tests.browser.chromium import launch
from tests.builders.calls import Calls, Node
from tests.builders.database import write_database

ROUNDS, RANKS, FUNCTIONS, BASELINE = 5, 8, 2000, 100
# The second frame starts when the first is painted.
PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
OPENED = f"""async () => {{
    while (!document.querySelector(".call.chosen")) await new Promise(requestAnimationFrame);
    await {PAINTED};
    return performance.now();
}}"""
SEARCHED = f"""async () => {{
    const [start, input] = [performance.now(), document.querySelector("input")];
    input.value = "function";
    input.dispatchEvent(new Event("input"));
    await {PAINTED};
    return performance.now() - start;
}}"""


def generate(folder: Path, contexts: int) -> None:
    random = np.random.default_rng(1)
    nodes = [Node(0, "root"), Node(0, "entry", "main thread"), Node(1, "call", "main")]
    while len(nodes) < contexts:
        caller = 2 + int((len(nodes) - 2) * random.random() ** 0.3)
        nodes.append(Node(caller, "call", f"function_{random.integers(FUNCTIONS)}"))
    is_call = np.array([node.kind == "call" for node in nodes])
    write_database(folder, Calls(nodes, {"CPUTIME (sec)": random.random((RANKS, contexts)) * is_call}))


def visit(browser: Browser, path: Path) -> tuple[float, float]:
    """Milliseconds until the Calls tab is painted, and then for a search that opens every row."""
    page = browser.new_page()
    page.goto(f"{path.as_uri()}#tab=calls", wait_until="commit")
    times = page.evaluate(OPENED), page.evaluate(SEARCHED)
    page.close()
    return times


def main() -> None:
    print("contexts  write s  size MB  open ms  to baseline  search ms")
    baseline = None
    with sync_playwright() as playwright:
        browser = launch(playwright)
        for contexts in (BASELINE, *map(int, sys.argv[1:] or ["100000"])):
            with tempfile.TemporaryDirectory() as folder:
                database, page = Path(folder, "database"), Path(folder, "page.html")
                database.mkdir()
                generate(database, contexts)
                start = time.perf_counter()
                subprocess.run([sys.executable, "-m", "whystall", database, "-o", page], check=True)
                written, size = time.perf_counter() - start, page.stat().st_size / 1e6
                rounds = [visit(browser, page) for _ in range(ROUNDS)]
            opened, searched = map(statistics.median, zip(*rounds, strict=True))
            baseline = baseline or opened
            ratio = opened / baseline
            print(f"{contexts:8,}{written:9.1f}{size:9.2f}{opened:9.0f}{ratio:13.1f}{searched:11.0f}")


if __name__ == "__main__":
    main()
