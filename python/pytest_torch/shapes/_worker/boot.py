"""The script that starts the worker, in an interpreter that need not have this package."""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    # By its files, since the folder around it may hold packages built for another Python.
    spec = importlib.util.spec_from_file_location("pytest_torch", here.parents[1] / "__init__.py")
    assert spec and spec.loader
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

    from pytest_torch.shapes._worker.server import serve

    serve(int(sys.argv[1]))
