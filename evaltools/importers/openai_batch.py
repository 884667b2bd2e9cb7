"""The output and error files of OpenAI's Batch API, and the input file that asked for them."""

from evaltools.importers.base import ImportedLog, ImportSelection, JsonDocument, drop_none_values
from evaltools.importers.batch_jobs import build_error_row, read_batch_log
from evaltools.systems.batch_results import parse_openai_result
from evaltools.systems.http_errors import ErrorReply
from evaltools.systems.openai_chat import parse_choice
from evaltools.systems.openai_responses import parse_responses_output
from evaltools.systems.replies import parse_openai_usage
from evaltools.tables import Row


def matches_format(document: JsonDocument) -> bool:
    return any(document.has_keys("custom_id", key) for key in ("response", "error", "body"))


def is_input_file(document: JsonDocument) -> bool:
    return document.has_keys("custom_id", "body")


def read_log(documents: list[JsonDocument], selection: ImportSelection) -> ImportedLog:
    return read_batch_log(documents, "an OpenAI batch", "body", _parse_outputs)


def _parse_outputs(line: Row) -> list[Row]:
    body = parse_openai_result(line)
    if isinstance(body, ErrorReply):
        return [build_error_row(body)]
    if "choices" in body:
        rows = [parse_choice(choice) for choice in sorted(body["choices"], key=lambda c: c.get("index", 0))]
    else:
        rows = [parse_responses_output(body)]
    if not rows:
        return [build_error_row(ErrorReply.from_error_object("the response has no choice"))]
    # One count covers all of a request's choices, and is true of none of them.
    usage = parse_openai_usage(body) if len(rows) == 1 else {}
    return [drop_none_values(row | usage | {"sample": n, "model": body.get("model")}) for n, row in enumerate(rows)]
