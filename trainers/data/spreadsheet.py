"""What spreadsheets do to text, and how to keep them from it."""

import re

RUINED_KEY = r"^\d([.,]\d+)?[eE]\+\d+$"  # a long number, rounded: 9.00001E+15
_FORMULA = re.compile(r"'*[=+\-@]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def protect(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unprotect(cell: str) -> str:
    """Undo `protect`, and the ="123" form that keeps a long number as text."""
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell[2:-1] if re.fullmatch(r'="[^"]*"', cell) else cell
