"""`new`: writes a working kernel, its file and its reference, to start from."""

import importlib.util
import re
import sys
from pathlib import Path
from string import Template

from tilewright.cli.output.terminal import out, plain
from tilewright.kernels.catalog import OPERATIONS
from tilewright.kernels.errors import InvalidInput

_TEMPLATES = Path(__file__).with_name("templates")
_EXTENSIONS = {"cuda": "cu", "opencl": "cl"}


def write(target: str, language: str | None) -> None:
    """Write NAME.toml, NAME.py and NAME.cl or NAME.cu. `target` is NAME or FOLDER/NAME. Nothing is overwritten."""
    folder, name = Path(target).parent, Path(target).name
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,79}", name):
        raise InvalidInput(f"a name has letters, digits, _ and -, and starts with a letter, unlike {name[:60]!r}")
    if (op := name.lower().replace("-", "_")) in (*OPERATIONS, "imported"):
        raise InvalidInput(f"{name} is a built-in operation; choose another name, such as my_{op}")
    if _hides_a_module(name):
        raise InvalidInput(f"{name}.py would hide the Python module {name}; choose another name, such as my_{op}")
    language = language or _language_here()
    extension, file = _EXTENSIONS[language], folder / f"{name}.toml"
    texts = {
        folder / f"{name}.{kind}": Template((_TEMPLATES / f"kernel.{kind}.txt").read_text(encoding="utf-8")).substitute(
            name=name, op=op, language=language, extension=extension, file=file
        )
        for kind in ("toml", extension, "py")
    }
    if taken := [path for path in texts if path.exists()]:
        raise InvalidInput(f"{taken[0]} exists already, so nothing was written")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"cannot write {error.filename}: {error.strerror}") from None
    commands = f"  tilewright check {file}\n  {texts[file].splitlines()[0].removeprefix('# ')}"
    out.print(plain(f"Wrote {', '.join(map(str, texts))}. Next:\n{commands}"), soft_wrap=True)


def _hides_a_module(name: str) -> bool:
    """Whether a file of this name would be imported in place of a standard or installed module, in its folder."""
    if name in sys.stdlib_module_names:
        return True
    found = importlib.util.find_spec(name)
    return bool(found and found.origin and Path(found.origin).parent != Path.cwd())


def _language_here() -> str:
    from tilewright.runners.backends.discovery import discover

    return "cuda" if any(local.device.backend == "cuda" for local in discover()) else "opencl"
