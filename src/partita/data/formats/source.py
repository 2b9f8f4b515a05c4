"""What a reader keeps of its file, so that a copy can differ from it in the gaps alone."""

from typing import Any, Protocol, TypeAlias

import pandas as pd

# One "row", "column" and "value" for each gap, in the file's orientation.
Fills: TypeAlias = pd.DataFrame


class Source(Protocol):
    def filled(self, copies: list[Fills], suffix: str, transposed: bool) -> Any:
        """Return the content of a file with this extension: its bytes, or a table to write.

        None says that the table which was read has all that such a file can hold.
        """
