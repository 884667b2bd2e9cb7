"""The results of Anthropic's Message Batches API, and the requests that asked for them."""

from dataclasses import replace

from evaltools.importers.base import ImportedLog, ImportSelection, JsonDocument, drop_none_values
from evaltools.importers.batch_jobs import build_error_row, read_batch_log
from evaltools.systems.anthropic_messages import parse_message
from evaltools.systems.batch_results import parse_anthropic_result
from evaltools.systems.http_errors import ErrorReply
from evaltools.tables import Row


def matches_format(document: JsonDocument) -> bool:
    return document.has_keys("custom_id", "result") or is_input_file(document)


def is_input_file(document: JsonDocument) -> bool:
    return _unwrap_requests(document).has_keys("custom_id", "params")


def read_log(documents: list[JsonDocument], selection: ImportSelection) -> ImportedLog:
    return read_batch_log(list(map(_unwrap_requests, documents)), "an Anthropic batch", "params", _parse_outputs)


def _unwrap_requests(document: JsonDocument) -> JsonDocument:
    """Return the requests in `{"requests": [...]}`, the body that creates a batch. Other documents are unchanged."""
    requests = document.records[0]["requests"] if document.has_keys("requests") else None
    if not requests or not isinstance(requests, list):
        return document
    locations = [f"{document.path} request {number}" for number in range(1, len(requests) + 1)]
    return replace(document, records=requests, locations=locations)


def _parse_outputs(line: Row) -> list[Row]:
    result = parse_anthropic_result(line)
    if isinstance(result, ErrorReply):
        return [build_error_row(result)]
    return [drop_none_values(parse_message(result) | {"sample": 0})]
