"""Runs each page's examples in order, in an empty folder.

A block marked ``sh`` or ``python`` is run, and one marked ``file=NAME`` is saved under that name.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import skip_without_r

from simstudy.cli import simstudy as command
from simstudy.measures.catalogue import COMPARISONS, MEASURES
from simstudy.report.figures import KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```", re.DOTALL | re.MULTILINE)
SLOW_PAGES = ("fitting.md", "r.md", "ranges.md", "sharing.md")
WITH_EXAMPLES = [
    pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in SLOW_PAGES else [])
    for page in PAGES
    if re.search("```(sh|python)", page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_the_examples_run(page, write, here):
    if "```r file=" in page.read_text("utf-8"):
        skip_without_r()
    shutil.copytree(ROOT / "examples", here / "examples")
    script = ""
    for language, file, text in BLOCK.findall(page.read_text("utf-8")):
        if file:
            write(file, text)
        elif language == "python":
            script += text
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                program, *words = shlex.split(line, comments=True)
                assert program == "simstudy"
                done = CliRunner().invoke(command, words, catch_exceptions=False)
                assert done.exit_code == 0, done.output
    done = subprocess.run([sys.executable, write("examples.py", script)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_measure_and_figure_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    assert [name for name in (*MEASURES, *COMPARISONS, *KINDS) if f"`{name}`" not in text] == []
