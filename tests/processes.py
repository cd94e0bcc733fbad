"""Find and end processes, any of which may end meanwhile."""

from contextlib import suppress

import psutil


def running(name="", word="", among=None):
    """By the name's start and a part of the command line."""
    found = []
    for process in psutil.process_iter() if among is None else among:
        with suppress(psutil.Error):
            is_named = process.name().startswith(name) and process.status() != "zombie"
            if is_named and word in " ".join(process.cmdline()):
                found.append(process)
    return found


def kill_tree(root):
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            process.kill()
