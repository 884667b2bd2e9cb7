"""Importer for Inspect logs: the .eval archive, its samples and its scores."""

import json
import sys
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from evaltools.errors import InputError
from evaltools.importers.base import (
    ImportedLog,
    ImportedScorer,
    ImportSelection,
    JsonDocument,
    drop_none_values,
    extract_sampling_settings,
    extract_user_columns,
    make_stored_score,
    require_single_document,
    serialize_stored_scores,
    translate_field_errors,
)
from evaltools.progress import track_progress
from evaltools.scorers.reasons import quote_text
from evaltools.tables import Row, hash_json, to_list
from evaltools.tables.finish_reasons import get_finish_status
from evaltools.text.redaction import strip_secrets

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_ATTACHMENT_PREFIX = "attachment://"
_STATUS_BY_LIMIT = {"time": "timeout", "working": "timeout", "operator": "error"}


def strip_events(sample: Row) -> Row:
    """The sample without its events, which can be most of a gigabyte-sized log."""
    if "calls" in sample:
        return sample
    events = sample.get("events") or []
    # A grader's calls come after this event, and are not the system's tokens or time.
    solver_events = takewhile(lambda event: event.get("type") not in ("scorer", "scorers"), events)
    calls = [
        {name: (event.get("output") or {}).get(name) for name in ("usage", "time")}
        | {"retries": event.get("retries"), "cached": event.get("cache") == "read"}
        for event in solver_events
        if event.get("event") == "model"
    ]
    # A solver may write to the metadata; the first event has it as the data set gave it.
    initial = next((event["sample"] for event in events if event.get("event") == "sample_init"), sample)
    kept_keys = ("id", "epoch", "input", "target", "choices", "output", "scores", "error", "limit", "invalidation")
    stripped = {name: sample[name] for name in kept_keys if name in sample} | {"metadata": initial.get("metadata")}
    stripped["messages"] = sample.get("messages") or []
    return {
        **_resolve_attachments(stripped, sample.get("attachments") or {}),
        "calls": calls,
        "reruns": len(sample.get("error_retries") or []),
    }


def _resolve_attachments(value: Any, attachments: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {name: _resolve_attachments(item, attachments) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolve_attachments(item, attachments) for item in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT_PREFIX):
        return attachments.get(value.removeprefix(_ATTACHMENT_PREFIX), value)
    return value


def convert_sample_to_case(sample: Row) -> Row:
    request_input = sample["input"]
    if not isinstance(request_input, str):  # messages carry an id that is new in every run
        request_input = [
            {"role": message["role"], "content": _extract_text(message["content"])} for message in request_input
        ]
    targets = to_list(sample.get("target"))
    reference = targets[0] if len(targets) == 1 else targets or None
    standard_columns = {"input": request_input, "reference": reference, "choices": sample.get("choices")}
    return extract_user_columns(sample["metadata"] or {}) | drop_none_values(standard_columns)


def _extract_text(content: str | list[Row]) -> str:
    """A message's text, with a hash in place of each image or other medium."""
    if isinstance(content, str):
        return content
    return "\n".join(
        part["text"] if part["type"] == "text" else f"[{part['type']} {hash_json(part.get(part['type']))}]"
        for part in content
    )


def convert_sample_to_output(sample: Row) -> Row:
    output = sample.get("output") or {}
    choice = (output.get("choices") or [{}])[0]
    message = choice.get("message") or {}
    content = message.get("content") or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text, reasoning = (
        "\n".join(part[kind] for part in parts if part["type"] == kind) for kind in ("text", "reasoning")
    )
    status, error = _derive_status(sample, choice)
    calls = message.get("tool_calls") or []
    return drop_none_values(
        {
            "sample": sample.get("epoch", 1) - 1,
            "output": output.get("completion") or text,
            "status": status,
            "reasoning": reasoning or message.get("reasoning"),
            "tool_calls": [{"name": call["function"], "arguments": call["arguments"]} for call in calls] or None,
            "error": strip_secrets(error),
            "finish_reason": choice.get("stop_reason"),
            "model": output.get("model") if choice else None,
        }
        | _sum_usage(sample["calls"] or [output], sample["reruns"])
    )


def _is_agentic(sample: Row) -> bool:
    """Whether the solver called a tool, or took more than one step after the input."""
    input_count = (
        0 if isinstance(sample["input"], str) else sum(item["role"] == "assistant" for item in sample["input"])
    )
    replies = [message for message in sample["messages"] if message["role"] == "assistant"]
    return len(replies) > input_count + 1 or any(message.get("tool_calls") for message in replies)


def _convert_message(message: Row) -> Row:
    """An Inspect message in the OpenAI Chat format, without reasoning."""
    content = message["content"]
    if not isinstance(content, str):
        content = _extract_text([part for part in content if part["type"] != "reasoning"])
    calls = [
        {"id": call["id"], "type": "function", "function": {"name": call["function"], "arguments": call["arguments"]}}
        for call in message.get("tool_calls") or []
    ]
    error = message.get("error") or message.get("tool_error")
    return drop_none_values(
        {
            "role": message["role"],
            "content": content or (error["message"] if isinstance(error, dict) else error) or "",
            "tool_calls": calls or None,
            "tool_call_id": message.get("tool_call_id") if message["role"] == "tool" else None,
            "is_error": True if error else None,
        }
    )


def _derive_status(sample: Row, choice: Row) -> tuple[str, str | None]:
    if error := sample.get("error"):
        return "error", error["message"]
    if sample.get("invalidation"):
        return "error", "the sample was invalidated"
    if limit := sample.get("limit"):
        return _STATUS_BY_LIMIT.get(limit["type"], "truncated"), f"stopped at the sample's {limit['type']} limit"
    if get_finish_status(choice.get("stop_reason")) == "truncated":
        return "truncated", None
    if error := (sample.get("output") or {}).get("error"):
        return "ok" if choice.get("stop_reason") == "content_filter" else "error", error
    return "ok", None


def _sum_usage(calls: list[Row], reruns: int) -> Row:
    """Tokens, seconds and retries over all the model calls that made the answer."""
    usages = [call["usage"] for call in calls if call.get("usage")]
    seconds = [call["time"] for call in calls if call.get("time") is not None]
    totals: Row = {"retries": reruns + sum(call.get("retries") or 0 for call in calls)}
    if seconds and not any(call.get("cached") for call in calls):
        totals["latency_s"] = sum(seconds)
    if usages:
        totals["input_tokens"] = sum(map(_count_input_tokens, usages))
        totals["cached_input_tokens"] = sum(usage.get("input_tokens_cache_read") or 0 for usage in usages)
        if cache_write_tokens := sum(usage.get("input_tokens_cache_write") or 0 for usage in usages):
            totals["cache_write_tokens"] = cache_write_tokens
        totals["output_tokens"] = sum(usage.get("output_tokens", 0) for usage in usages)
    return totals


def _count_input_tokens(usage: Row) -> int:
    """Include cached tokens. Older logs count those inside `input_tokens`, as their total shows."""
    tokens: int = usage.get("input_tokens", 0)
    if tokens + usage.get("output_tokens", 0) == usage.get("total_tokens"):
        return tokens
    return tokens + sum(usage.get(f"input_tokens_cache_{use}") or 0 for use in ("read", "write"))


_HEADER_FILENAMES = ("header.json", "_journal/start.json")  # a log that was never finished has only the second


def is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def read_archive(path: Path) -> JsonDocument:
    """The log in the shape of its .json form."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = list(dict.fromkeys(archive.namelist()))  # a sample that was retried is written twice
            header = next((name for name in _HEADER_FILENAMES if name in names), None)
            if header is None:
                raise InputError(f"{path} is a zip file but no Inspect log; give a .eval file, or unpack this")
            members = [name for name in names if name.startswith("samples/") and name.endswith(".json")]
            if any(name.endswith("/skeleton.json") for name in members):
                raise InputError(f"{path} stores its samples in chunks; import the log that it was made from")
            log: dict[str, Any] = json.loads(archive.read(header))
            log["samples"] = [
                strip_events(json.loads(archive.read(name)))
                for name in track_progress(members, len(members), "Reading")
            ]
    except InputError:
        raise
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise InputError(f"{path} is damaged or still being written ({error}); copy it again") from None
    return JsonDocument(path, [log], [str(path)])


_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_BOOLEAN_VALUES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def matches_format(document: JsonDocument) -> bool:
    return document.has_keys("eval") and isinstance(document.records[0]["eval"], dict)


def read_log(documents: list[JsonDocument], selection: ImportSelection) -> ImportedLog:
    document = require_single_document(documents, "Inspect logs")
    log, path = document.records[0], document.path
    spec = log["eval"]
    if not log.get("samples"):
        raise InputError(f"{path} has no samples; run the task again without --no-log-samples")
    samples, cases, outputs = [], {}, []
    for number, raw_sample in enumerate(log["samples"], 1):
        with translate_field_errors("an Inspect sample", f"{path} sample {number}"):
            samples.append(sample := strip_events(raw_sample))
            output = convert_sample_to_output(sample)
            stored_scores = {
                name: _convert_score(value, score, output["output"]) for name, _, value, score in _iter_scores(sample)
            }
            outputs.append({"id": str(sample["id"]), **output, **serialize_stored_scores(stored_scores)})
            if str(sample["id"]) not in cases or sample.get("epoch") == 1:
                cases[str(sample["id"])] = convert_sample_to_case(sample)
    if any(map(_is_agentic, samples)):
        for sample, row in zip(samples, outputs, strict=True):
            if sample["messages"]:
                row.update(messages=list(map(_convert_message, sample["messages"])), tool_calls=None)
    declared = _get_declared_scorers(log)
    if cluster := _find_cluster_column(declared):
        for sample in samples:
            cases[str(sample["id"])]["cluster"] = (sample["metadata"] or {}).get(cluster)
    ids = _assign_stable_ids(spec.get("dataset") or {}, cases)
    epochs = max((spec.get("config") or {}).get("epochs") or 1, *(row["sample"] + 1 for row in outputs))
    return ImportedLog(
        cases=[{"id": case_id, **cases.get(sample_id, {})} for sample_id, case_id in ids.items()],
        outputs=[row | {"id": ids[row["id"]]} for row in outputs],
        manifest=_build_manifest(log),
        scorers=_build_scorers(samples, declared),
        samples=epochs,
    )


def _assign_stable_ids(dataset: Row, cases: dict[str, Row]) -> dict[str, str]:
    """Return the case id for each sample that the task was to run, logged or not.

    Inspect numbers samples without an id after shuffling them, so there the content is the id.
    """
    planned = dataset.get("sample_ids") or []
    ids = {name: name for name in (*map(str, planned), *cases)}
    if dataset.get("shuffled") and planned == list(range(1, len(ids) + 1)):
        seen: Counter[str] = Counter()
        for name in ids:
            content = hash_json(cases[name]) if name in cases else "missing"
            seen[content] += 1
            ids[name] = content if seen[content] == 1 else f"{content}-{seen[content]}"
    return ids


def _iter_scores(sample: Row) -> Iterator[tuple[str, tuple[str, str | None], Any, Row]]:
    """Yield each score's name, its Inspect scorer and key, its value and its record. A dict has one score per key."""
    for scorer, score in (sample.get("scores") or {}).items():
        if isinstance(score["value"], dict):
            for key, value in score["value"].items():
                yield f"inspect/{scorer}.{key}", (scorer, key), value, score
        else:
            yield f"inspect/{scorer}", (scorer, None), score["value"], score


def _parse_score_value(value: Any) -> float | None:
    """Parse a value as Inspect does, except that an unparsable one is None, where Inspect counts 0."""
    try:
        return float(_GRADES.get(value, _BOOLEAN_VALUES.get(value.lower(), value)) if isinstance(value, str) else value)
    except (TypeError, ValueError):
        return None


def _convert_score(value: Any, score: Row, output: str) -> Row:
    number, explanation = _parse_score_value(value), score.get("explanation")
    if explanation in (score.get("answer"), output):  # most scorers only repeat the answer
        explanation = None
    stored = make_stored_score(number, explanation, compared_output=score.get("answer") or None)
    if "value" not in stored:
        cause = score.get("reason") or explanation
        stored["reason"] = f"Inspect's score is {quote_text(value)}, not a number" + (
            f": {strip_secrets(cause)}" if cause else ""
        )
    return stored


def _get_declared_scorers(log: Row) -> dict[str, Row]:
    """Each scorer's `options` and `metrics`, under the name that samples know it by."""
    declared: dict[str, Row] = {}
    for scorer in log["eval"].get("scorers") or []:
        name = base = scorer["name"].rpartition("/")[2]
        repeat = 0
        while name in declared:
            repeat += 1
            name = f"{base}{repeat}"
        declared[name] = scorer
    for result in (log.get("results") or {}).get("scores") or []:  # all that older logs have
        metrics = [{"name": name} for name in result.get("metrics") or {}]
        declared.setdefault(result.get("scorer", result["name"]), {"options": result.get("params"), "metrics": metrics})
    return declared


def _list_metrics(metrics: Any, key: str | None) -> list[Row]:
    """The metrics declared for a scalar score, or for one key of a dict."""
    if isinstance(metrics, list):
        return [metric for item in metrics for metric in _list_metrics(item, key)]
    if not isinstance(metrics, dict):
        return []
    if isinstance(metrics.get("name"), str):
        return [metrics] if key is None else []
    return [] if key is None else _list_metrics(metrics.get(key, metrics.get("*")), None)


def _find_cluster_column(declared: dict[str, Row]) -> str | None:
    metrics = [metric for scorer in declared.values() for metric in _list_metrics(scorer.get("metrics"), None)]
    return next(filter(None, ((metric.get("options") or {}).get("cluster") for metric in metrics)), None)


def _build_scorers(samples: list[Row], declared: dict[str, Row]) -> list[ImportedScorer]:
    values: dict[tuple[str, tuple[str, str | None]], list[Any]] = defaultdict(list)
    for sample in samples:
        for name, origin, value, _ in _iter_scores(sample):
            values[name, origin].append(value)
    keyed = {scorer for _, (scorer, key) in values if key is not None}
    if not values and all(
        sample.get("error") for sample in samples
    ):  # a run in which every sample failed can still be compared
        values = {(f"inspect/{scorer}", (scorer, None)): [] for scorer in declared}
    scorers = []
    for (name, (scorer, key)), raw_values in values.items():
        if key is None and scorer in keyed:  # the NaN that replaces an entire dict
            continue
        spec = declared.get(scorer, {})
        metrics = {metric["name"].rpartition("/")[2] for metric in _list_metrics(spec.get("metrics"), key)}
        verdict = _is_verdict(raw_values, "accuracy" in metrics or scorer == "exact", is_scalar=key is None)
        scorers.append(ImportedScorer(metric=name, options=strip_secrets(spec.get("options")), is_verdict=verdict))
    return scorers


def _is_verdict(values: list[Any], accuracy: bool, is_scalar: bool) -> bool:
    """Decide by type and declaration, since an F1 that happens to be all 0 and 1 in one run is not so in the next.

    A flag in a dict can as well mean "toxic" as "right".
    """
    texts = {value for value in values if isinstance(value, str)}
    if texts and texts <= _GRADES.keys():
        return True
    if accuracy:
        return not any(number < 0 or number > 1 for number in map(_parse_score_value, values) if number is not None)
    return is_scalar and any(isinstance(value, bool) for value in values)


def _build_manifest(log: Row) -> dict[str, Any]:
    spec, plan = log["eval"], log.get("plan") or {}
    config = (spec.get("model_generate_config") or {}) | (plan.get("config") or {})
    steps = [[step["solver"], step.get("params")] for step in plan.get("steps") or []]
    reported = {
        score["name"]: {name: metric["value"] for name, metric in score["metrics"].items()}
        for score in (log.get("results") or {}).get("scores") or []
    }
    return {
        "model": spec["model"],
        "sampling": extract_sampling_settings(config),
        "prompt_hash": hash_json([strip_secrets(steps), config.get("system_message")]),
        "imported": drop_none_values(
            {
                "version": (spec.get("packages") or {}).get("inspect_ai"),
                "created": spec.get("created"),
                "status": log.get("status", "started"),
                "task": spec["task"],
                "task_version": spec.get("task_version"),
                "solvers": [solver for solver, _ in steps],
                "commit": (spec.get("revision") or {}).get("commit"),
                "epochs_reducer": (spec.get("config") or {}).get("epochs_reducer"),
                "reported": reported,
            }
        ),
    }
