"""Python imports this at start-up when its folder is on PYTHONPATH."""

import sys
from contextlib import suppress
from importlib import machinery, util
from pathlib import Path


def _load(spec: "machinery.ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)


_here = Path(__file__).resolve().parent
with suppress(Exception):
    _load(util.spec_from_file_location("_goodflops_injob", _here.parent / "__init__.py"))
    sys.modules["_goodflops_injob"].start()

# The site's own file, which this one hides.
sys.path[:] = [folder for folder in sys.path if Path(folder).resolve() != _here]
_load(machinery.PathFinder.find_spec("sitecustomize", sys.path))
