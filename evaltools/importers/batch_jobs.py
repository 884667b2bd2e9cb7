"""What the providers' batch files have in common: requests and results, matched by `custom_id`."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from evaltools.errors import InputError
from evaltools.importers.base import ImportedLog, JsonDocument, extract_sampling_settings, translate_field_errors
from evaltools.systems.batch_results import EXPIRED_CODE
from evaltools.systems.http_errors import ErrorReply
from evaltools.systems.replies import build_refusal_row
from evaltools.tables import Row, dump_json, hash_json
from evaltools.tables.messages import get_message_text
from evaltools.text.redaction import strip_secrets

_INSTRUCTION_ROLES = ("system", "developer")


def read_batch_log(
    documents: list[JsonDocument], subject: str, request_field: str, parse_outputs: Callable[[Row], list[Row]]
) -> ImportedLog:
    """Read the files of a batch. A line with `request_field` is a request, and `parse_outputs` reads any other."""
    requests: dict[str, Row] = {}
    cases: dict[str, Row] = {}
    answers: dict[str, list[Row]] = {}
    locations: dict[str, str] = {}
    attempt_counts: Counter[str] = Counter()
    for location, line in (pair for document in documents for pair in document.iter_located_records()):
        with translate_field_errors(f"a line of {subject}", location):
            name = str(line["custom_id"])
            if request_field in line:
                if requests.setdefault(name, line[request_field]) != line[request_field]:
                    raise InputError(f'{location}: custom_id "{name}" is on another request too; give one batch')
                cases[name] = _build_case(line[request_field])
                continue
            rows = parse_outputs(line)
        attempt_counts[name] += 1
        answered = name in answers and "error" not in answers[name][0]
        if answered and "error" not in rows[0]:
            raise InputError(f'{location}: custom_id "{name}" was already answered in {locations[name]}; remove one')
        if not answered:  # a batch that was sent again replaces the errors of the first
            answers[name], locations[name] = rows, location
    if not answers:
        raise InputError(f"{documents[0].path} is a batch's input file; import its output file, with this as the cases")
    for name in answers if requests else ():
        if name not in requests:
            raise InputError(f'{locations[name]}: custom_id "{name}" is not in the input file; give this batch\'s own')
    outputs = []
    for name, rows in answers.items():
        request = requests.get(name, {})
        # An error or a refusal of the whole request applies to each of its choices.
        if len(rows) == 1 and ("error" in rows[0] or "refusal_detail" in rows[0]):
            rows = [rows[0] | {"sample": sample} for sample in range(request.get("n") or 1)]
        prompt = dump_json(_get_messages(request)) if request else None
        outputs += [{"id": name, **row, "retries": attempt_counts[name] - 1, "prompt": prompt} for row in rows]
    counts = set(Counter(row["id"] for row in outputs).values())
    return ImportedLog(
        cases=[{"id": name, **cases.get(name, {})} for name in requests or answers],
        outputs=outputs,
        manifest=_build_manifest([*requests.values()], outputs),
        samples=counts.pop() if len(counts) == 1 else None,
    )


def _get_messages(request: Row) -> list[Row]:
    request_input = request.get("messages") or request.get("input") or request.get("prompt") or []
    messages: list[Row] = (
        request_input if isinstance(request_input, list) else [{"role": "user", "content": request_input}]
    )
    instructions = request.get("instructions") or request.get("system")
    return [{"role": "developer", "content": instructions}, *messages] if instructions else messages


def _build_case(request: Row) -> Row:
    """The last user message is the question. Instructions and examples before it belong to the system."""
    user_messages = [message for message in _get_messages(request) if message.get("role") == "user"]
    return {"input": get_message_text(user_messages[-1]) if user_messages else None}


def build_error_row(reply: ErrorReply) -> Row:
    """Return the outputs row of a request that has an error in place of a response."""
    error = strip_secrets(f"{reply.code}: {reply.message}" if reply.code else reply.message)
    if reply.is_refusal:
        return build_refusal_row(error) | {"sample": 0}
    status = "timeout" if reply.code in (EXPIRED_CODE, "request_timeout") else "error"
    return {"sample": 0, "output": "", "status": status, "error": error}


def _build_manifest(requests: list[Row], outputs: list[Row]) -> dict[str, Any]:
    requested_models = sorted({request["model"] for request in requests if request.get("model")})
    models = requested_models or sorted({row["model"] for row in outputs if "model" in row})
    settings = [extract_sampling_settings(request) for request in requests] or [{}]
    instructions = {
        hash_json(
            [message["content"] for message in _get_messages(request) if message.get("role") in _INSTRUCTION_ROLES]
        )
        for request in requests
    }
    return {
        "model": ", ".join(models) or None,
        "sampling": {
            key: value
            for key, value in settings[0].items()
            if all(request_settings.get(key) == value for request_settings in settings)
        },
        "prompt_hash": hash_json(sorted(instructions)) if requests else None,
        "imported": {},
    }
