"""Find Chromium for the report's tests, and measure plots in it. Run as a script, install it if it is missing."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

HOW_TO_INSTALL = (
    "The report's browser tests need Chromium. Run `.venv/bin/playwright install --with-deps chromium`, "
    "or put chromium on PATH (on Debian: `sudo apt-get install chromium`)."
)

# Returns what is wrong with a drawn plot: text that is cut off or overprinted.
LAYOUT_FAULTS = """plot => {
  const faults = [], frame = plot.querySelector(".main-svg").getBoundingClientRect();
  const all = selector => [...plot.querySelectorAll(selector)];
  if (all(".legend .scrollbar").some(bar => +bar.getAttribute("height"))) faults.push("the legend scrolls");
  // The labels of points that lie close may meet.
  const texts = all(".main-svg text:not(.textpoint text)")
    .filter(text => text.textContent.trim() && text.getBoundingClientRect().width)
    .map(text => {
      // A line's box has room above and below its letters, which a neighbour may share.
      const {left, right, top, bottom} = text.getBoundingClientRect();
      const turn = +(text.getAttribute("transform") ?? "").match(/rotate\\(([-\\d.]+)/)?.[1] || 0;
      const [across, down] = turn ? [1, 0] : [0, 1];
      return {text, name: text.textContent, slanted: turn % 90 !== 0,
              left: left + across, right: right - across, top: top + down, bottom: bottom - down};
    });
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const panels = all(".nsewdrag").map(panel => panel.getBoundingClientRect());
  for (const {width, height} of panels) if (width < 60 || height < 50) faults.push(`a panel is ${width} by ${height}`);
  texts.forEach((a, place) => {
    if (a.left < frame.left - 1 || a.right > frame.right + 1 || a.top < frame.top - 1 || a.bottom > frame.bottom + 1)
      faults.push(`cut off: ${a.name}`);
    if (a.text.closest(".legend, .g-gtitle") && panels.some(panel => meet(a, panel)))
      faults.push(`on a plot: ${a.name}`);
    for (const b of texts.slice(place + 1))
      if (!(a.slanted && b.slanted) && meet(a, b)) faults.push(`overlap: ${a.name} | ${b.name}`);
  });
  return faults;
}"""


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
