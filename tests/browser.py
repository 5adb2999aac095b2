"""Find Chromium for the report's tests. Run as a script, install it if it is missing."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

HOW_TO_INSTALL = (
    "The report's browser tests need Chromium. Run `.venv/bin/playwright install --with-deps chromium`, "
    "or put chromium on PATH (on Debian: `sudo apt-get install chromium`)."
)


def find_chromium():
    on_path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if on_path:
        return on_path
    with sync_playwright() as playwright:
        downloaded = playwright.chromium.executable_path
    return downloaded if Path(downloaded).exists() else None


if __name__ == "__main__" and not find_chromium():
    print("Installing Chromium for the browser tests.")
    subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], capture_output=True)
    if not find_chromium():
        print(f"That failed, so they will be skipped. {HOW_TO_INSTALL}")
