"""With this folder on PYTHONPATH, every process finds `transpose` as if it lay in `kernels/`."""

from pathlib import Path

import tilewright.kernels

tilewright.kernels.__path__.append(str(Path(__file__).parent))
