"""Reading, validating and writing tables of cases and outputs."""

from evaltools.tables.json_values import dump_json
from evaltools.tables.raw import Row, Source
from evaltools.tables.read import read_cases, read_cases_and_outputs, read_outputs
from evaltools.tables.records import hash_json, hash_table, sort_by_id, to_list, to_rows
from evaltools.tables.single_row import parse_case, parse_result

__all__ = [
    "Row",
    "Source",
    "dump_json",
    "hash_json",
    "hash_table",
    "parse_case",
    "parse_result",
    "read_cases",
    "read_cases_and_outputs",
    "read_outputs",
    "sort_by_id",
    "to_list",
    "to_rows",
]
