"""Genotypes in VCF: one row a sample, and one column a variant."""

import math
import re
from dataclasses import dataclass
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from partita.data.formats import streams
from partita.data.formats.source import Fills

_FIXED_FIELDS = 9
_MISSING, _ABSENT = -1, -2  # htslib's codes for "." and for the alleles that a haploid call lacks.


@dataclass(frozen=True)
class VcfSource:
    """``ploidy`` is the file's greatest, and ``variants`` holds each one's alleles and ploidy."""

    path: Path
    suffix: str
    ploidy: int
    variants: list[tuple[int, int]]

    def filled(self, copies: list[Fills], suffix: str, transposed: bool) -> bytes | None:
        if suffix not in (self.suffix, ".vcf"):
            return None
        if len(copies) > 1:
            raise ValueError("A VCF holds each sample once. Write the draws as .csv or .parquet.")
        text = streams.read_text(self.path, None, "latin-1")
        lines = text.content.split("\n")
        records = [i for i, line in enumerate(lines) if line.strip() and line[0] != "#"]
        for j, gaps in copies[0].groupby("column"):
            fields, (n_alleles, ploidy) = lines[records[j]].split("\t"), self.variants[j]
            genotypes = _genotypes(n_alleles, self.ploidy)
            for row, value in zip(gaps["row"] + _FIXED_FIELDS, gaps["value"], strict=True):
                # A call with one known allele stays as it is.
                if call := re.match(r"\.([/|]\.)*(?=[:\r]|$)", fields[row]):
                    alleles = genotypes[round(value)]
                    is_even = len(set(alleles)) == 1
                    count = max(ploidy, call[0].count(".")) if is_even else len(alleles)
                    mark = "|" if is_even and "|" in call[0] else "/"  # No phase is invented.
                    fields[row] = mark.join(map(str, alleles[:count])) + fields[row][call.end() :]
            lines[records[j]] = "\t".join(fields)
        return text.encode("\n".join(lines))


def read_vcf(path: Path) -> tuple[pd.DataFrame, VcfSource]:
    """Number the genotypes in the standard's order: for two alleles, by the count of ALT."""
    try:
        import cyvcf2
    except ImportError as error:
        raise ImportError(f"{path}: reading VCF needs cyvcf2. Install partita[vcf].") from error
    try:
        reader = cyvcf2.VCF(str(path.resolve()))
        found = [(_name(v), 1 + len(v.ALT), _calls(v)) for v in reader]
    except Exception as error:  # cyvcf2 raises the base class.
        raise OSError(error) from error
    if not found or not reader.samples:
        raise ValueError("it has no variants or no samples.")
    ploidy, columns = max(1 if calls is None else calls.shape[1] for *_, calls in found), {}
    for j, (name, n_alleles, calls) in enumerate(found):
        if calls is None or calls.max() >= n_alleles:
            raise ValueError(f"{name} has no GT field, or a call of an allele that it lacks.")
        # Beside diploid calls, as on the X chromosome, a haploid one counts as homozygous.
        calls = np.pad(calls, ((0, 0), (0, ploidy - calls.shape[1])), constant_values=_ABSENT)
        calls = np.sort(np.where(calls == _ABSENT, calls[:, :1], calls), axis=1)
        ranks = [[math.comb(a + k, k + 1) for a in range(n_alleles)] for k in range(ploidy)]
        codes = np.array(ranks)[np.arange(ploidy), calls.clip(0)].sum(axis=1)
        labels = range(math.comb(n_alleles + ploidy - 1, ploidy))
        columns[j] = pd.Categorical.from_codes(np.where(calls[:, 0] < 0, _MISSING, codes), labels)
    table = pd.DataFrame(columns, reader.samples).set_axis([name for name, *_ in found], axis=1)
    variants = [(n_alleles, calls.shape[1]) for _, n_alleles, calls in found]
    return table, VcfSource(path, streams.format_suffix(path), ploidy, variants)


def _name(variant: Any) -> str:
    return f"{variant.CHROM}:{variant.POS}:{variant.REF}:{'/'.join(variant.ALT) or '.'}"


def _calls(variant: Any) -> Any:
    return variant.genotype.array()[:, :-1] if "GT" in variant.FORMAT else None


def _genotypes(n_alleles: int, ploidy: int) -> list[tuple[int, ...]]:
    return sorted(combinations_with_replacement(range(n_alleles), ploidy), key=lambda g: g[::-1])
