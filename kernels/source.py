"""A kernel's text together with the headers that it includes."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"([^"\n]+)"', re.MULTILINE)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_SHARED_HEADERS = Path(__file__).parent / "include"


def without_comments(text: str) -> str:
    """Return C text with a space for each comment, line for line."""
    return _COMMENT.sub(lambda found: " " + "\n" * found[0].count("\n"), text)


@dataclass(frozen=True)
class Source:
    """A source file's name and text, with its headers by name."""

    name: str
    text: str
    headers: tuple[tuple[str, str], ...] = ()  # (the name in the #include, its text)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.text, self.headers]).encode()).hexdigest()

    @classmethod
    def read(cls, path: Path, *also: Path) -> "Source":
        """Read a file and its quoted includes, found beside their includer, beside the file, or in `also`.

        An include that is in none of them is left for the compiler to find or to report.
        """
        texts = {path.name: _text(path)}
        pending = [(path, texts[path.name])]
        while pending:
            includer, text = pending.pop()
            for name in _INCLUDE.findall(text):
                places = (folder / name for folder in (includer.parent, path.parent, *also))
                if name not in texts and (header := next(filter(Path.is_file, places), None)):
                    texts[name] = _text(header)
                    pending.append((header, texts[name]))
        text = texts.pop(path.name)
        return cls(path.name, text, tuple(sorted(texts.items())))

    @classmethod
    def beside(cls, module_file: str, name: str) -> "Source":
        """Read a built-in source from a module's folder. It may include the headers in `kernels/include`."""
        return cls.read(Path(module_file).with_name(name), _SHARED_HEADERS)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
