"""Parsing one line of the results of a batch job, for generation and for imports."""

from evaltools.systems.http_errors import ErrorReply
from evaltools.tables import Row, dump_json

EXPIRED_CODE, CANCELED_CODE = "batch_expired", "batch_cancelled"
"""OpenAI's error codes for a request that was not run, and so not billed."""


def parse_openai_result(line: Row) -> Row | ErrorReply:
    """Return the response body in a line of an OpenAI batch's output or error file, or its error."""
    response = line.get("response") or {}
    body, status = response.get("body") or {}, int(response.get("status_code", 200))
    error = line.get("error") or body.get("error")
    if status != 200:
        return ErrorReply(status, dump_json({"error": error or {"message": f"HTTP {status}"}}))
    return ErrorReply.from_error_object(error or "the line has no response") if error or not body else body


def parse_anthropic_result(line: Row) -> Row | ErrorReply:
    """Return the message in a line of an Anthropic batch's results, or its error."""
    result = line["result"]
    if result["type"] == "succeeded":
        return dict(result["message"])
    if result["type"] == "errored":
        return ErrorReply.from_error_object(result["error"].get("error", result["error"]))
    code = {"expired": EXPIRED_CODE, "canceled": CANCELED_CODE}.get(result["type"])
    return ErrorReply.from_error_object({"code": code, "message": f"the request was not run (it is {result['type']})"})
