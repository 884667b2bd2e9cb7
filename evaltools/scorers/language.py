"""The `language` scorer: the language and script of an output."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, ClassVar

import polars as pl

from evaltools.scorers.base import Scorer
from evaltools.scorers.batch import Batch
from evaltools.scorers.reasons import quote_text
from evaltools.scorers.score import PASS, Score, UnscorableError, build_scores_frame
from evaltools.tables import Row
from evaltools.tables.parsers import build_string_column
from evaltools.text.languages import find_language_mismatches, parse_language_tag
from evaltools.text.markup import unwrap_fenced_prose
from evaltools.text.strict_json import extract_prose


@dataclass(frozen=True, kw_only=True)
class Language(Scorer):
    """Check that most letters of the output are in the script of `language`, and no other language is far likelier.

    Code, addresses and JSON keys are excluded, but prose in a code fence counts if it is most of the output.
    An empty output fails, and one without words ("42") passes. One or
    two words in the right script usually pass in any language, and regions are not distinguished.

    Examples
    --------
    >>> et.scorers.get("language")({"language": "en"}, {"output": "Возврат занимает семь дней."}).passed
    False
    """

    kind: ClassVar[str] = "language"
    version: ClassVar[int] = 2
    required_case_columns: ClassVar[tuple[str, ...]] = ("language",)

    def get_signature_params(self) -> dict[str, Any]:
        return {"py3langid": version("py3langid")} | super().get_signature_params()

    def get_used_columns(self, columns: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*super().get_used_columns(columns), *({"expected_sources"} & set(columns))]))

    def score_batch(self, batch: Batch) -> pl.DataFrame:
        scores: list[Score | Exception | None] = [None] * len(batch)
        frame = pl.DataFrame({"tag": batch.get_case_column("language"), "text": batch.content}).with_row_index("row")
        for raw_tag, indices, texts in frame.group_by("tag").agg("row", "text").rows():
            for index, score in zip(indices, _score_texts(raw_tag, texts), strict=True):
                scores[index] = score
        return build_scores_frame(scores)

    def faults(self, case: Row) -> list[str]:
        try:
            parse_language_tag(case["language"])
        except ValueError as error:
            return [str(error)]
        return []


def _score_texts(raw_tag: str, texts: list[str]) -> Sequence[Score | UnscorableError]:
    try:
        tag = parse_language_tag(raw_tag)
    except ValueError as error:
        return [UnscorableError(str(error))] * len(texts)
    mismatches = find_language_mismatches(
        build_string_column([unwrap_fenced_prose(extract_prose(text)) for text in texts]), tag
    )
    mismatches = [mismatch if text.strip() else "no text" for mismatch, text in zip(mismatches, texts, strict=True)]
    return [
        Score(0.0, False, f"expected {tag.name} ({raw_tag}); found {mismatch} in {quote_text(text)}")
        if mismatch
        else PASS
        for mismatch, text in zip(mismatches, texts, strict=True)
    ]
