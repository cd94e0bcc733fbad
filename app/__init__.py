"""What a user drives: the command line, recipes and Ray start-up.

Within this package, imports are relative: the program loads it as `sketchray.app`.
"""

import sys
from pathlib import Path

# Python prefers this package to a user's own `app/` that has no __init__.py. Let theirs through.
_folders = (str(Path(entry, "app").absolute()) for entry in sys.path)
__path__ = list(dict.fromkeys([*(each for each in _folders if Path(each).is_dir()), *__path__]))
