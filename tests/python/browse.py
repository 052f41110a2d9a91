"""Opens a page in headless Chromium, offline, uses it, and prints what happened.

Usage: browse.py PAGE SCREENSHOT
"""

import json
import shutil
import sys
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

INK = """() => {
  const canvas = document.querySelector('canvas');
  const pixels = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data;
  return pixels.filter((value, index) => index % 4 === 3 && value).length;
}"""


def use_plot(page: Page) -> dict[str, object]:
    box = page.locator("canvas").bounding_box()
    assert box is not None

    def move(share: float) -> None:
        page.mouse.move(box["x"] + box["width"] * share, box["y"] + 126)

    tips = set()
    for step in range(10, 100, 3):
        move(step / 100)
        if page.is_visible("#tip"):
            tips.add(page.inner_text("#tip"))
    ranges = [page.inner_text("#range")]
    move(0.4)
    page.mouse.down()
    move(0.6)
    page.mouse.up()
    ranges.append(page.inner_text("#range"))
    page.click("#reset")
    ranges.append(page.inner_text("#range"))
    return {"tips": sorted(tips), "ranges": ranges, "ink": page.evaluate(INK)}


def main() -> None:
    problems: list[str] = []
    requests: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True, viewport={"width": 1120, "height": 900}).new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(Path(sys.argv[1]).resolve().as_uri())
        page.screenshot(path=sys.argv[2], full_page=True)
        seen: dict[str, object] = {
            "text": page.inner_text("body"),
            "title": page.title(),
            "injected": page.locator("img, i, [onerror]").count(),
            "scripts": page.locator("script").count(),
            "drawings": page.locator("svg path, svg rect").count(),
            "overflows": page.evaluate("document.documentElement.scrollWidth > innerWidth"),
        }
        if page.locator("canvas").count():
            seen |= use_plot(page)
    print(json.dumps(seen | {"problems": problems, "requests": len(requests)}))


if __name__ == "__main__":
    main()
