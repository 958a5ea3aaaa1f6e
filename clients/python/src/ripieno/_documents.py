"""The files that `Memory.import_files` stores, read as `ripieno memory import` reads them."""

import codecs
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

StrPath = str | os.PathLike[str]

_LINES = (".jsonl", ".ndjson")
_KINDS = (".txt", ".text", ".md", ".markdown", *_LINES)


def read(paths: Iterable[StrPath]) -> dict[str, str]:
    """Texts by key. All are read before any is stored, so that a bad file changes nothing."""
    texts: dict[str, str] = {}
    places: dict[str, str] = {}
    for path in map(Path, paths):
        files = list(_files_in(path)) if path.is_dir() else [path]
        if not files:
            raise ValueError(f"{path} has no .txt, .md or .jsonl file")
        for file in files:
            name = file.name if file == path else file.relative_to(path).as_posix()
            for key, text, place in _documents(file, name):
                if places.setdefault(key, place) != place:
                    raise ValueError(f"{places[key]} and {place} both have the key {key!r}")
                texts[key] = text
    return texts


def _files_in(folder: Path) -> Iterator[Path]:
    """Leaves out hidden files, other kinds of file, and links to folders."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir() and not path.is_symlink():
            yield from _files_in(path)
        elif path.is_file() and path.suffix.lower() in _KINDS:
            yield path


def _text(file: Path) -> str:
    data = file.read_bytes()
    try:
        text = data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise ValueError(f"{file} is not UTF-8 text; convert it, or save it in that encoding")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _documents(file: Path, name: str) -> Iterator[tuple[str, str, str]]:
    """Each one's key, text and place."""
    if file.suffix.lower() not in _LINES:
        yield name, _text(file), str(file)
        return
    for number, line in enumerate(_text(file).split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError as error:
            raise ValueError(f"{file}:{number} is not JSON: {error}") from None
        match record:
            case {"key": str(key), "text": str(text)}:
                yield key, text, f"{file}:{number}"
            case _:
                raise ValueError(f"{file}:{number} needs the strings `key` and `text`")
