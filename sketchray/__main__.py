"""The program behind `sketchray`, `python -m sketchray` and `python -m app`."""

import importlib
import json
import signal
import sys
from pathlib import Path

import sketchray


def main() -> None:
    # A request to end waits through the imports, until the command can answer it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    # `python -m` puts the current folder first, and the command doesn't. Be the same in both.
    if Path(sys.path[0]) == Path.cwd() and not Path(sketchray.__file__).is_relative_to(
        Path.cwd() / "sketchray"
    ):
        del sys.path[0]
    if clash := sketchray.name_clash():
        print(f"Error: {clash}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": clash, "code": "bad_input"}))
        sys.exit(2)
    importlib.import_module("sketchray.app.cli.main").main()


if __name__ == "__main__":
    main()
