"""Every example in the README and the docs runs: a page's blocks in order, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*-->\n)?```(python|console)\n((?s:.*?))```")


def script(page):
    lines = ["import subprocess as _subprocess"]
    for excused, language, code in BLOCK.findall(page.read_text()):
        if excused:
            continue
        if language == "python":
            lines.append(code)
        else:
            commands = re.findall(r"^\$ ((?:.*\\\n)*.*)", code, re.MULTILINE)
            lines += [f"_subprocess.run(['bash', '-c', {c!r}], check=True)" for c in commands]
    return lines


@pytest.mark.parametrize("page", [p for p in PAGES if script(p)[1:]], ids=lambda page: page.name)
def test_examples_run(page, tmp_path_factory):
    path = tmp_path_factory.mktemp("script") / "page.py"
    path.write_text("\n".join(script(page)))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    folder = tmp_path_factory.mktemp("page")
    done = subprocess.run([sys.executable, path], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_goes_unrun_for_a_mistyped_fence(page):
    fences = {line.strip() for line in page.read_text().splitlines() if "```" in line}
    assert fences <= {f"```{language}" for language in ("", "python", "console", "sh", "text")}


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()))
    return {re.sub(r"[\s-]+", "-", re.sub(r"[^\w\s-]", "", text).lower()) for text in headings}


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    # The anchors of the API's names come from docstrings, so only "make docs" can check them.
    if not anchor or anchor.startswith("recordfeed."):
        return target.exists()
    return target.exists() and anchor in anchors(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text())
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []
