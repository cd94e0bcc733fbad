"""The manual's pages, as tests read them."""

import os
import re
import shlex
import subprocess
import sysconfig
from dataclasses import dataclass

from typer.testing import CliRunner

from app.cli.main import build_cli
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    language: str
    code: str
    output: str = ""  # what the page says to expect, in a `text` block after it


def blocks_of(page, changes=None):
    """Return a page's blocks of code. `changes` replace text in it, such as a long budget."""
    text = page.read_text()
    for old, new in (changes or {}).items():
        assert old in text
        text = text.replace(old, new)
    blocks = []
    for language, code in FENCED.findall(text):
        if language == "text" and blocks:
            blocks[-1].output = code
        else:
            blocks.append(Block(language, code))
    return blocks


def tutorial(name, changes=None):
    return blocks_of(ROOT / f"docs/tutorials/{name}.md", changes)


def assert_looks_like(printed, block):
    """Figures differ between machines, so only the first word of each line is compared."""

    def first_words(text):
        return [re.sub(r"\d+", "0", line.split()[0]) for line in text.splitlines() if line.strip()]

    found = iter(first_words(printed))
    assert all(word in found for word in first_words(block.output)), printed


def run_in_a_shell(block):
    """Run the block as if it were pasted. Returns what it printed."""
    programs = {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}", "COLUMNS": "200"}
    done = subprocess.run(
        ["bash", "-e", "-c", block.code],
        env=os.environ | programs,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert_looks_like(done.stdout, block)
    return done.stdout


def run_here(block):
    """Run a block that is one command in this process, which has imported TensorFlow already."""
    program, *words = shlex.split(block.code.replace("\\\n", ""))
    result = CliRunner().invoke(build_cli(), words, catch_exceptions=False, env={"COLUMNS": "200"})
    assert (program, result.exit_code) == ("sketchray", 0), result.stderr
    assert_looks_like(result.stdout, block)
    return result.stdout
