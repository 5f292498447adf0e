"""Headless Chromium, and a dashboard for it to open."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, sync_playwright

# Without these, Chromium calls home as it starts.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# The dashboard needs neither, so importing one is made an error.
WITHOUT_RAY_OR_TORCH = """
import sys

class Absent:
    def find_spec(self, name, path, target=None):
        assert name not in ("ray", "torch"), f"{name} was imported"

sys.meta_path.insert(0, Absent())
from tabray.cli import main
main()
"""


@dataclass
class Visit:
    page: Page
    requests: list[str] = field(default_factory=list)  # every address asked for
    errors: list[str] = field(default_factory=list)  # uncaught, or on the console


@contextmanager
def browser():
    """Gives a `Visit` with a blank page: `visit.page.goto(path.as_uri())`."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=executable, args=FLAGS)
        visit = Visit(chromium.new_page(viewport={"width": 1200, "height": 900}))
        visit.page.on("request", lambda request: visit.requests.append(request.url))
        visit.page.on("pageerror", lambda error: visit.errors.append(str(error)))
        visit.page.on("console", lambda m: m.type == "error" and visit.errors.append(m.text))
        try:
            yield visit
        finally:
            chromium.close()


def unreadable(page, width):
    """At that width: whatever must be scrolled sideways, and each chart's text under 9 px."""
    page.set_viewport_size({"width": width, "height": 900})
    return page.evaluate("""() => {
        document.querySelectorAll("details").forEach(details => { details.open = true; });
        const boxes = [document.documentElement, ...document.querySelectorAll("section")];
        const size = text => parseFloat(getComputedStyle(text).fontSize)
            * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b);
        return [
            ...boxes.filter(box => box.scrollWidth > box.clientWidth).map(box => box.id),
            ...[...document.querySelectorAll("svg text")].filter(text => size(text) < 9)
                .map(text => text.textContent),
        ];
    }""")


@contextmanager
def dashboard(run):
    """Gives the address of `tabray dashboard` on a free port, and ends it with Ctrl-C."""
    command = [sys.executable, "-c", WITHOUT_RAY_OR_TORCH, "dashboard", str(run), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Dashboard: http://127.0.0.1:"), "It did not start."
            yield line.split()[1]
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
