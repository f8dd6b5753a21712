"""Names as they stand in a sentence."""

from whystall.symbols.names import short_name


def in_function(function: str) -> str:
    """A name in brackets, such as "(outside any region)", says where by itself."""
    name = short_name(function)
    return name if name.startswith("(") and name.endswith(")") else f"in {name}"
