"""Reading tables of documents: a retriever's corpus, a judge's sources, and the index of citable ids."""

import os
from collections.abc import Iterable, Mapping
from typing import cast

import polars as pl

from evaltools.errors import InputError
from evaltools.tables import parsers
from evaltools.tables.columns import load_table, parse_columns, reject_duplicate_keys, require_column
from evaltools.tables.raw import Source

_DOCUMENT_PARSERS = {"id": parsers.parse_identifier, "title": parsers.parse_text, "text": parsers.parse_text}


def read_documents(source: Source, name: str = "documents") -> pl.DataFrame:
    """Read documents with a unique `id`, a non-blank `text`, an optional `title` and any other columns."""
    raw = load_table(source, name, extra_columns=("title", "text"))
    for column in ("id", "text"):
        require_column(raw, column, "each document has an id and a text")
    documents = parse_columns(raw, _DOCUMENT_PARSERS, list(raw.columns))
    reject_duplicate_keys(raw, documents.select("id"), "give each document its own id")
    if (index := parsers.find_first_true(documents["text"].is_null())) is not None:
        raise InputError(f"{raw.format_location(index)}: text is blank; fill it in, or remove the document")
    return documents


def read_index(source: Source | Iterable[str]) -> list[str]:
    """Return sorted document ids, from a list of ids or from a table with an `id` column."""
    table: Source
    if isinstance(source, str | os.PathLike) or hasattr(source, "columns"):
        table = cast(Source, source)
    elif not (table := [item if isinstance(item, Mapping) else {"id": item} for item in source]):
        raise InputError("the index is empty; give the documents' ids, or a table of documents")
    raw = load_table(table, "index")
    require_column(raw, "id", "an index lists the documents' ids")
    return sorted(set(parse_columns(raw, _DOCUMENT_PARSERS, ["id"])["id"]))
