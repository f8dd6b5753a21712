"""How much a file may ask for. Each is far above real use, and docs/inputs.md lists them."""

DECOMPRESSED_BYTES = 1 << 32
"""Of one file that is held in memory."""
EXPANSION, SMALL_BYTES = 500, 1 << 28
"""Beyond the small size, data may grow only so many times by being decompressed."""
COMPRESSIONS = 3
"""One inside the other."""
LINE_LENGTH = 1 << 22
"""In characters, of a text input."""
TREE_DEPTH = 25_000
"""In contexts."""
FORMULA_NESTING = 100


def most_decompressed(compressed_bytes: int) -> int:
    return min(max(SMALL_BYTES, EXPANSION * compressed_bytes), DECOMPRESSED_BYTES)
