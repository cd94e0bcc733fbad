"""What can be checked on every page of the manual without running it."""

import re
import shlex

import pytest
import yaml

from app.config.build import build_config, parse_assignments, read_recipe
from app.sweeps.space import Space
from docs import make_api
from tests.helpers import PROGRAM, ROOT, call, write
from tests.manual.pages import FENCED, PAGES, blocks_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands_in(page):
    """Yield the words of each `sketchray` command, after that name."""
    for block in blocks_of(page):
        code = block.code.replace("\\\n", "") if block.language == "sh" else ""
        for line in re.findall(r"(?:^ *|do |-m |=\S+ )sketchray ([^;&>\n]+)", code, re.M):
            yield shlex.split(line.replace("$k", "1"), comments=True)


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), (path, anchor)


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(([^)#]+\.md)", (ROOT / "README.md").read_text())
    assert {ROOT / path for path in linked} == set(PAGES) - {ROOT / "README.md"}


def test_every_command_has_real_flags_and_settings():
    commands = [words for page in PAGES for words in commands_in(page)]
    assert len(commands) > 50
    for words in commands:
        command = PROGRAM
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        given = command.make_context(command.name, words).params
        build_config(read_recipe("quick"), parse_assignments(given.get("set") or []))


def test_the_example_files_are_read(tmp_path):
    def example(page, language):
        blocks = blocks_of(ROOT / f"docs/{page}.md")
        (code,) = (block.code for block in blocks if block.language == language)
        return code

    ndjson = write(tmp_path / "signs.ndjson", example("files", "json"))
    assert call("inspect", ndjson).json["class_counts"] == {"cross": 1, "tick": 1}
    points = write(tmp_path / "signs.csv", example("files", "csv"))
    assert call("inspect", points).json["class_counts"] == {"tick": 1}
    recipe = write(tmp_path / "mine.yaml", example("training", "yaml"))
    config = build_config(read_recipe(str(recipe)), [])
    assert config.optimizer.learning_rate == 0.004
    Space.read(yaml.safe_load(example("sweeps", "yaml"))).check(config)


def test_the_api_reference_is_current():
    assert make_api.PAGE.read_text() == make_api.page(), "Run `make docs`."
