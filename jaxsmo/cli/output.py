"""What the commands print and write, other than models."""

import csv
import errno
import io
import json
import math
import os
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxsmo.formats.streams import COMPRESSORS, is_stream, suffix_of, writing

SPREADSHEETS = {".csv": ",", ".tsv": "\t"}
FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


def report(options: Namespace, facts: dict[str, Any], summary: Sequence[str], result: Sequence[str] = ()) -> None:
    """`result`: the lines that a command is run for, which -q keeps."""
    if options.json:
        print(json.dumps({name: None if x in (math.inf, -math.inf) or x != x else x for name, x in facts.items()}))
    elif lines := [*(() if options.quiet else summary), *result]:
        print(*lines, sep="\n")


def require_writable(path: str, *inputs: str) -> None:
    """Refuse, before any work, a name that could not be written or that would replace one of the inputs."""
    target = Path(path).resolve()
    if is_stream(path):
        return
    if any(target == Path(other).resolve() for other in inputs):
        raise ValueError(f"{path} would be written over, but this command also uses it otherwise; give another name")
    for fails, code in (
        (target.is_dir(), errno.EISDIR),
        (not target.parent.is_dir(), errno.ENOENT),
        (not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)), errno.EACCES),
    ):
        if fails:
            raise OSError(code, os.strerror(code), path)


def spreadsheet_separator(path: str) -> str | None:
    return SPREADSHEETS.get(suffix_of(Path(path).stem if suffix_of(path) in COMPRESSORS else path))


def as_text(label: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running it as a formula."""
    return f"'{label}" if label.startswith(FORMULA_STARTS) else label


def write_rows(path: str, rows: Iterable[Sequence[Any]], separator: str | None) -> None:
    """Cells are quoted where they need it. Without a separator, each row is one cell, written as it is."""
    text = io.StringIO()
    if separator is None:
        text.writelines(f"{cell}\n" for (cell,) in rows)
    else:
        csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    with writing(path) as file:
        file.write(text.getvalue().encode())
