"""Python imports this at start-up, when `onetree run` has put this folder on PYTHONPATH."""

import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

_others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
_hidden = PathFinder.find_spec("sitecustomize", _others)
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(module_from_spec(_hidden))

try:
    from onetree.auto import start
except ImportError as error:
    print(f"onetree does not trace {sys.executable} ({error}). Install it there too.", file=sys.stderr)
else:
    start()
