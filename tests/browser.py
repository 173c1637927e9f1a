"""Pages as a reader meets them."""

import html
import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")


def seen_in_browser(page, probe, folder, width=1280):
    """What the JavaScript `probe` returns. The page is in a frame, as no window is as narrow as a phone."""
    script = (
        f"<script>addEventListener('load', () => parent.postMessage((() => {{{probe}}})(), '*'))</script>"
    )
    top, _, bottom = page.read_text("utf-8").rpartition("</body>")
    (folder / "page.html").write_text(top + script + bottom, "utf-8")
    (folder / "window.html").write_text(
        "<script>onmessage = event => document.body.dataset.seen = JSON.stringify(event.data)</script>"
        f"<body><iframe src='page.html' width={width} height=720></iframe>"
    )
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --virtual-time-budget=3000"
    command = [
        "chromium",
        *flags.split(),
        f"--user-data-dir={folder}/user",
        "--dump-dom",
        (folder / "window.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search('data-seen="([^"]*)"', dom)[1]))


def assert_links_resolve(page, links=None):
    """Every file exists, and has the anchor. Returns the files."""
    if links is None:
        body = re.sub(r"(?s)<script>.*?</script>", "", page.read_text("utf-8"))
        links = map(html.unescape, re.findall(r'<a href="([^"]*)', body))
    targets = set()
    for link in links:
        name, _, anchor = link.partition("#")
        target = (page.parent / unquote(name)).resolve() if name else page
        assert target.is_file(), link
        assert not anchor or f'id="{anchor}"' in target.read_text("utf-8"), link
        targets.add(target)
    return targets
