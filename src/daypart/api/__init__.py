"""The public Python API; see docs/python.md. Each name is imported on first access."""

from pathlib import Path

import lazy_loader

_STUB_PATH = Path(__file__).parents[1] / "_exports.pyi"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub("daypart", str(_STUB_PATH))
