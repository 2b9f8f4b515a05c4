"""A Potts model in adabmDCA's text layout: "J i j a b value", then "h i a value"."""

from itertools import combinations, product
from pathlib import Path

import numpy as np

from partita.data.atomic import replacing


def write(path: Path, couplings: np.ndarray, fields: np.ndarray, letters: list[str]) -> None:
    """Positions count from 0. Pairs that do not couple are left out."""
    fields, pairs = (
        fields.reshape(-1, len(letters)),
        [f"{a} {b}" for a, b in product(letters, repeat=2)],
    )
    couplings = couplings.reshape(*fields.shape, *fields.shape)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="\n") as file:
        for i, j in combinations(range(len(fields)), 2):
            if (block := couplings[i, :, j]).any():
                values = zip(pairs, block.ravel().tolist(), strict=True)
                file.writelines(f"J {i} {j} {pair} {value:.7g}\n" for pair, value in values)
        for (i, a), value in np.ndenumerate(fields):
            file.write(f"h {i} {letters[a]} {value:.7g}\n")
