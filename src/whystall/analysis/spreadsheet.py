"""Keeps names in a CSV file from being run by a spreadsheet."""

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def as_text(cell: object) -> object:
    """A name that looks like a formula gets an apostrophe. Numbers stay as they are."""
    if not isinstance(cell, str):
        return cell
    # Python may leave a carriage return unquoted, and what follows it would then start a row.
    return (f"'{cell}" if cell.startswith(_STARTS_A_FORMULA) else cell).replace("\r", "\n")
