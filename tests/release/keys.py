"""The released JSON keys of commands that start Ray, checked whenever any test runs one."""

import json
from pathlib import Path

from tests.release.interface import json_keys

RECORDED = [
    json.loads(file.read_text())["json"] for file in Path(__file__).parent.glob("*/interface.json")
]
SAME_AS = {"demo": "train", "resume": "train"}


def check_keys(command, result):
    """A key may be absent only from a part that is null or empty in this result."""
    if "resumed" in result:
        for each in result["resumed"]:
            if each["status"] != "lost":
                check_keys(command, each)
        return
    command = "sweep" if "trials" in result else SAME_AS.get(command, command)
    found = json_keys(result)
    filled = {""} | {key.rpartition(".")[0] for key in found}
    for released in RECORDED:
        expected = {key for key in released.get(command, ()) if key.rpartition(".")[0] in filled}
        assert expected - found == set(), f"`{command} --json` has lost keys"
