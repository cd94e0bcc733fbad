"""Rules about the source that import-linter can't state."""

import ast
import re

from tests.helpers import ROOT

RUN_FOLDER_NAME = re.compile(
    r"(^|/)(run|summary|claim|plan|result|validation|search|model)\.json$|(^|/)model\.keras$"
    r"|^(best\.yaml|log\.txt|state\.npz)$|^(attempts|checkpoints|workers|usage|trials|profiles)/"
)


def nodes_in(*folders):
    for file in (file for folder in folders for file in (ROOT / folder).rglob("*.py")):
        yield from (
            (file.relative_to(ROOT), node) for node in ast.walk(ast.parse(file.read_bytes()))
        )


def test_only_trainers_runs_knows_the_run_folders_names():
    knowing = {
        str(file.parent)
        for file, node in nodes_in("app", "dashboard", "trainers")
        if (
            isinstance(node, ast.Constant)
            and RUN_FOLDER_NAME.search(str(node.value))
            and file.name != "local_head.py"
        )
        or (
            isinstance(node, ast.BinOp)
            and re.search(r"(run|attempt)\.folder$", ast.unparse(node.left))
        )
    }
    assert knowing == {"trainers/runs"}


def test_the_app_never_imports_itself_by_the_name_that_a_user_may_have():
    imported = {
        name.partition(".")[0]
        for _, node in nodes_in("app")
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level)
        for name in (
            [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
        )
    }
    assert "trainers" in imported and "app" not in imported


def test_only_the_command_line_builds_flags():
    """A message may name a flag. A text that is only a flag is part of a command."""
    ours = re.compile(
        r"--(set|workers|name|recipe|batch-size|storage|address|out|data|json)( |=|$)$"
    )
    building = {
        str(file)
        for file, node in nodes_in("app", "dashboard", "trainers")
        if isinstance(node, ast.Constant)
        and ours.match(str(node.value))
        and file.parts[1] != "cloud"  # It writes commands for other programs.
    }
    assert building and all(file.startswith("app/cli/") for file in building)
