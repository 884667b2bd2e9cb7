"""Longest common subsequences of token sequences."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

import numpy as np
from rapidfuzz.distance import LCSseq
from rapidfuzz.process import cpdist

from evaltools.text.tokenization import IntArray, Tokens

Line = Sequence[Hashable]

_MAX_GROUP_BITS = 8192
"""The approximate number of reference tokens that are aligned at a time."""
_CHECKPOINT_INTERVAL = 1024
"""The number of LCS table columns in memory at a time."""


def compute_lcs_length(output: Sequence[str], reference: Sequence[str]) -> int:
    """Return the length of one pair's longest common subsequence."""
    return LCSseq.similarity(output, reference)


def compute_lcs_lengths(outputs: Tokens, references: Tokens) -> IntArray:
    """Return the length of each pair's longest common subsequence."""
    return cpdist(_encode_as_strings(outputs), _encode_as_strings(references), scorer=LCSseq.similarity, dtype=np.int64)


def _encode_as_strings(tokens: Tokens) -> list[str]:
    """Encode each token as one character, since rapidfuzz releases the GIL for strings."""
    code_points = tokens.ids.astype("<u4")
    code_points += 1  # U+0000 ends each text.
    code_points[code_points >= 0xD800] += 0x800  # Skip the surrogate range.
    return np.insert(code_points, tokens.offsets[1:], 0).tobytes().decode("utf-32-le").split("\0")[:-1]


def compute_union_lcs_length(output: Sequence[Line], reference: Sequence[Line]) -> int:
    """Count the reference tokens that are in the LCS of their line with any line of the output.

    No token counts more often than it occurs in the output. Of equally long subsequences this takes the one
    that rouge-score does, whose table of every pair of tokens would take hours on long texts.
    """
    distinct_lines = {tuple(line) for line in output}
    covered = Counter(
        token for lines in _group_lines(reference) for token in _PackedLines(lines).find_covered_tokens(distinct_lines)
    )
    return (covered & Counter(token for line in output for token in line)).total()


def _group_lines(lines: Sequence[Line]) -> Iterator[list[Line]]:
    """Group lines of similar length, because the longest determines the cost of a step."""
    group: list[Line] = []
    size = 0
    for line in sorted(lines, key=len):
        if group and size + len(line) > _MAX_GROUP_BITS:
            yield group
            group, size = [], 0
        group.append(line)
        size += len(line) + 1
    yield group


class _PackedLines:
    """Reference lines as the bits of one integer, with a zero between lines, so all are aligned at once."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.tokens = [token for line in lines for token in (*line, -1)]
        self.mask_by_token: dict[Hashable, int] = defaultdict(int)
        for index, token in enumerate(self.tokens):
            self.mask_by_token[token] |= 1 << index
        self.token_mask = ((1 << len(self.tokens)) - 1) ^ self.mask_by_token.pop(-1, 0)
        self.is_single_line = len(lines) == 1
        # For shifts of 1, 2, 4 and so on, the positions that have that many more above them in their line.
        self.shifts: list[tuple[int, int]] = []
        shift, shift_mask = 1, self.token_mask & self.token_mask >> 1
        while shift_mask:
            self.shifts.append((shift, shift_mask))
            shift, shift_mask = 2 * shift, shift_mask & shift_mask >> shift

    def find_covered_tokens(self, output: set[tuple[Hashable, ...]]) -> list[Hashable]:
        covered = 0
        for line in output:
            covered |= self._backtrack(line)
        return [token for token, bit in zip(self.tokens, f"{covered:b}"[::-1], strict=False) if bit == "1"]

    def _backtrack(self, line: Line) -> int:
        """Backtrack from the table's last column, going up each column to a match or an increase in length."""
        # A run of tokens that the reference lacks affects the backtracking exactly as one such token does.
        runs = groupby((self.mask_by_token.get(token, 0) for token in line), bool)
        matches = [match for is_in_reference, run in runs for match in (run if is_in_reference else [0])]
        remaining, covered = self.token_mask, 0
        for match, column in self._iterate_columns_reversed(matches):
            remaining = self._fill_lower_bits(remaining & (match | self.token_mask ^ column))
            if not remaining:
                break
            if match:
                matched_bits = (remaining ^ remaining >> 1) & remaining & match
                remaining, covered = remaining ^ matched_bits, covered | matched_bits
        return covered

    def _iterate_columns_reversed(self, matches: list[int]) -> Iterator[tuple[int, int]]:
        """Yield each match mask with its column, last first. Columns are computed twice, to bound memory."""
        segments = [
            matches[start : start + _CHECKPOINT_INTERVAL] for start in range(0, len(matches), _CHECKPOINT_INTERVAL)
        ]
        checkpoints = [self.token_mask]
        for segment in segments[:-1]:
            checkpoints.append(self._compute_columns(checkpoints[-1], segment)[-1])
        for segment in reversed(segments):
            yield from zip(reversed(segment), reversed(self._compute_columns(checkpoints.pop(), segment)), strict=True)

    def _compute_columns(self, column: int, matches: list[int]) -> list[int]:
        """Return the LCS table as bit vectors: a bit is set where its token does not lengthen the LCS."""
        columns = []
        for match in matches:
            if matched_bits := column & match:
                column = ((column + matched_bits) | (column ^ matched_bits)) & self.token_mask
            columns.append(column)
        return columns

    def _fill_lower_bits(self, bits: int) -> int:
        """In each line, set every bit up to the highest that is set."""
        if self.is_single_line:
            return (1 << bits.bit_length()) - 1
        for shift, shift_mask in self.shifts:
            bits |= bits >> shift & shift_mask
        return bits
