"""Point files. A format's library is loaded only when a file needs it."""

from torchmanifold.io.reading import READERS, read_points, read_table
from torchmanifold.io.table import Table
from torchmanifold.io.writing import WRITERS, atomic, check_destination, check_fits, write_table

__all__ = [
    "READERS",
    "WRITERS",
    "Table",
    "atomic",
    "check_destination",
    "check_fits",
    "read_points",
    "read_table",
    "write_table",
]
