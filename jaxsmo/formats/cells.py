"""From a column of a table's cells to numbers, categories or labels. A column's index holds its row numbers."""

import re
import unicodedata

import numpy as np
import pandas as pd

MISSING = {"", "?", "na", "n/a", "#n/a", "nan", "null"}


def tidy(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def folded(cell: object) -> str:
    """The same for spellings that differ in spaces, letter case or width, a full stop, or a whole number's ".0"."""
    word = unicodedata.normalize("NFKC", tidy(cell)).casefold()
    return re.sub(r"^([-+]?\d+)[.,]0+$|^(.*\w)\.$", r"\1\2", word)


def parsed(cells: pd.Series, decimal: str) -> np.ndarray:
    """The cells' numbers, and NaN for a cell that is not a finite one."""
    if decimal != ".":  # swapped, so that the point in 1.234 is not taken for a decimal mark
        cells = cells.astype(str).str.translate(str.maketrans(decimal + ".", "." + decimal))
    try:
        values = cells.to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError):
        values = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)


def numbers(cells: pd.Series, decimal: str, otherwise: str | None = None) -> np.ndarray:
    """`otherwise`: the remedy for a column of words."""
    values = parsed(cells, decimal)
    if not (bad := np.isnan(values)).any():
        return values
    first, name = bad.argmax(), cells.name
    cell, others = tidy(cells.iloc[first]), f" (nor are {bad.sum() - 1} more in this column)" if bad.sum() > 1 else ""
    leave_out = "" if otherwise else f", or leave the column out with --drop {name!r}"
    if cell.casefold() in MISSING:
        problem = f"is missing{f' ({cell!r})' if cell else ''}; fill it in or remove the row{leave_out}"
    elif re.fullmatch(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?", cell) and (mark := "," if decimal == "." else ".") in cell:
        problem = f"is {cell!r}; if {mark!r} is the decimal mark give --decimal {mark!r}, and else write plain numbers"
    elif bad.all() and re.match(r"\W*\d", cell):
        problem = f"is {cell[:60]!r}, which is not a plain number; remove units and signs such as %{leave_out}"
    elif bad.all():
        remedy = otherwise or f"name the column in --categorical, --drop or --label, as in --categorical {name!r}"
        problem = f"is {cell[:60]!r}, which is not a number; {remedy}"
    else:
        problem = f"is {cell[:60]!r}, which is not a finite number{others}; correct it or remove the row{leave_out}"
    raise ValueError(f"{place(cells, first)} {problem}")


def labels(cells: pd.Series, decimal: str, as_written: bool) -> np.ndarray:
    """Numbers if all cells are, and else text. Unless `as_written`, what looks like a slip is refused."""
    words = cells.map(tidy)
    verbatim = f"to take the labels as they are written, give --categorical {cells.name!r}"
    missing = (words == "") if as_written else words.str.casefold().isin(MISSING)
    if missing.any():
        word = words[missing].iloc[0]
        raise ValueError(
            f"{place(cells, missing.argmax())} has no label{f' ({word!r})' if word else ''}; "
            f"fill it in or remove the row{f'; {verbatim}' if word else ''}"
        )
    if not as_written:
        values = parsed(words, decimal)
        numeric = ~np.isnan(values)
        if numeric.all() and not (words.str.match(r"0\d").any() or abs(values).max() >= 2**53):  # those are codes
            return values
        if numeric.any() and not numeric.all():
            odd = numeric.argmin() if numeric.mean() > 0.5 else numeric.argmax()
            raise ValueError(f"{place(cells, odd)} is {words.iloc[odd]!r}, so labels mix numbers and words; {verbatim}")
        distinct = words.drop_duplicates()
        if (again := distinct.map(folded).duplicated()).any():
            raise ValueError(
                f"{place(distinct, again.argmax())} is {distinct[again].iloc[0]!r}, which is almost an earlier label; "
                f"spell them alike, or {verbatim}"
            )
    return words.to_numpy(str)


def place(cells: pd.Series, position: int | np.integer) -> str:
    return f"row {cells.index[position]}, column {cells.name!r}"
