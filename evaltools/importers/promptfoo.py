"""promptfoo's results, as `promptfoo eval -o` writes them in JSON or JSON Lines."""

import re
from collections import Counter, defaultdict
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
from evaltools.tables import Row, dump_json, hash_json, to_list
from evaltools.tables.finish_reasons import get_finish_status
from evaltools.text.redaction import strip_api_keys, strip_secrets

_PASS_METRIC = "promptfoo/pass"
_ERROR_FAILURE_REASON = 2  # its `failureReason` for a call that failed; 1 is a failed assertion


def matches_format(document: JsonDocument) -> bool:
    summary = _get_summary(document) if document.has_keys("results") else {}
    return isinstance(summary.get("results"), list) or document.has_keys("testCase", "success")


def _get_summary(document: JsonDocument) -> Row:
    """The object that contains `results` and `prompts`. The command line wraps it in one more."""
    root: Row = document.records[0]
    return root["results"] if isinstance(root.get("results"), dict) else root


def read_log(documents: list[JsonDocument], selection: ImportSelection) -> ImportedLog:
    document = require_single_document(documents, "promptfoo files")
    summary = _get_summary(document) if document.has_keys("results") else {}
    rows = [*document.iter_located_records()]
    if summary:
        rows = [(f"{document.path} result {n}", row) for n, row in enumerate(summary["results"], 1)]
    if not rows:
        raise InputError(f"{document.path} has no results; there is nothing to import")
    tests: dict[str, Row] = {}
    systems: dict[Any, list[tuple[str, str, Row]]] = defaultdict(list)
    for location, row in rows:
        with translate_field_errors("a promptfoo result", location):
            test = _extract_test(row)
            tests[key := hash_json(test)] = test
            system_key = row["promptIdx"] if "promptIdx" in row else str(_get_system_names(row))
            systems[system_key].append((location, key, row))
    options = {str(number): systems[index] for number, index in enumerate(sorted(systems), 1)}
    names = {index: _get_system_names(_select_representative_row(results)) for index, results in options.items()}
    results = options[selection.select_option("pairs of provider and prompt", names, document.path)]
    ids = _assign_ids(tests)
    outputs = []
    metrics: set[str] = set()
    repeats: Counter[str] = Counter()
    for location, key, row in sorted(results, key=lambda result: result[2].get("testIdx", 0)):
        with translate_field_errors("a promptfoo result", location):
            output = _parse_output(row)
            stored_scores = _extract_scores(row) if output["status"] in ("ok", "truncated") else {}
        outputs.append({"id": ids[key], "sample": repeats[key], **output, **serialize_stored_scores(stored_scores)})
        repeats[key] += 1
        metrics.update(stored_scores)
    # A test may be meant for some providers or prompts only. Any other that is absent is missing.
    cases = [
        {"id": ids[key], **_build_case(test)} for key, test in tests.items() if key in repeats or not test["limited"]
    ]
    scorers = [
        ImportedScorer(metric=name, is_verdict=name == _PASS_METRIC) for name in sorted({_PASS_METRIC, *metrics})
    ]
    manifest = _build_manifest(document.records[0] if summary else {}, summary, _select_representative_row(results))
    counts = set(repeats.values())
    return ImportedLog(cases, outputs, manifest, scorers, counts.pop() if len(counts) == 1 else None)


def _select_representative_row(results: list[tuple[str, str, Row]]) -> Row:
    """A row that shows the system, not one whose test names a provider of its own."""
    rows = [row for _, _, row in results]
    return next((row for row in rows if not (row.get("testCase") or {}).get("provider")), rows[0])


def _get_system_names(row: Row) -> list[str]:
    provider, prompt = row["provider"], row["prompt"]
    return [strip_secrets(provider.get("label") or provider["id"]), prompt.get("label") or prompt["display"]]


def _extract_test(row: Row) -> Row:
    """Return the test definition. The row's `vars` and `metadata` add session ids and the provider's notes."""
    test = row.get("testCase") or {"vars": row["vars"]}  # results older than version 3 have no more
    return {
        "vars": strip_api_keys(test.get("vars") or {}),
        "description": test.get("description"),
        "assertions": [*map(_sanitize_assertion, test["assert"])] if "assert" in test else None,
        "threshold": test.get("threshold"),
        "metadata": strip_api_keys(test.get("metadata") or {}),
        "limited": "providers" in test or "prompts" in test,
    }


def _sanitize_assertion(assertion: Row) -> Row:
    """A grader's provider comes with its full configuration, of which only the name is kept."""
    sanitized: Row = assertion | strip_secrets({name: assertion[name] for name in ("config",) if name in assertion})
    if provider := assertion.get("provider"):
        name = provider if isinstance(provider, str) else provider.get("id") or provider.get("modelName")
        sanitized["provider"] = strip_secrets(name)
    if "assert" in assertion:
        sanitized["assert"] = [_sanitize_assertion(inner) for inner in assertion["assert"]]
    return sanitized


def _assign_ids(tests: dict[str, Row]) -> dict[str, str]:
    """A test's `id` variable or metadata, else a hash of its variables: its position moves with every edit."""
    ids = {
        key: str(test["vars"].get("id", test["metadata"].get("id", hash_json(test["vars"]))))
        for key, test in tests.items()
    }
    id_counts = Counter(ids.values())
    return {key: name if id_counts[name] == 1 else f"{name}-{key[:8]}" for key, name in ids.items()}


def _build_case(test: Row) -> Row:
    variables = test["vars"]
    request_input = {name: value for name, value in variables.items() if name != "id"}
    assertions = test["assertions"]
    if assertions and test["threshold"] is not None:
        assertions = {"assert": assertions, "threshold": test["threshold"]}
    return extract_user_columns(test["metadata"] | variables) | {
        "input": next(iter(request_input.values()))
        if len(request_input) == 1
        else dump_json(request_input, sort_keys=True),
        "description": test["description"] or variables.get("description"),
        "assertions": None if assertions is None else dump_json(assertions, sort_keys=True),
    }


def _parse_output(row: Row) -> Row:
    response = row.get("response") or {}
    answer, calls = _split_text_and_calls(response.get("output"))
    # `error` also contains the reason of a failed assertion.
    error = response.get("error") or (row.get("error") or "no output" if response.get("output") is None else None)
    if error:
        status = "timeout" if re.search(r"timed out|timeout|exceeded max duration", error, re.I) else "error"
    else:
        status = get_finish_status(response.get("finishReason"))
    usage = response.get("tokenUsage") or {}
    has_usage = usage.get("prompt") or usage.get("completion")  # unknown counts are written as 0
    has_latency = row.get("latencyMs") is not None and not response.get("cached")
    return drop_none_values(
        {
            "output": answer,
            "status": status,
            "tool_calls": calls,
            "error": strip_secrets(error),
            "finish_reason": response.get("finishReason"),
            "latency_s": row["latencyMs"] / 1000 if has_latency else None,
            "input_tokens": usage.get("prompt") if has_usage else None,
            "output_tokens": usage.get("completion") if has_usage else None,
            "prompt": row["prompt"].get("raw"),
        }
    )


def _split_text_and_calls(output: Any) -> tuple[str, list[Row] | None]:
    """The text and tool calls in an output, which is an object when the model called a tool or wrote JSON."""
    if isinstance(output, dict) and _is_tool_call_list(output.get("tool_calls")):
        return output.get("content") or "", output["tool_calls"]
    if _is_tool_call_list(output):
        return "", output
    return output or "" if output is None or isinstance(output, str) else dump_json(output), None


def _is_tool_call_list(value: Any) -> bool:
    def is_call(item: Any) -> bool:
        return isinstance(item, dict) and isinstance(item.get("function"), dict) and "name" in item["function"]

    return isinstance(value, list) and bool(value) and all(map(is_call, value))


def _extract_scores(row: Row) -> dict[str, Row]:
    """The test's verdict is the check: thresholds and weights let it pass with a failed assertion."""
    grading = row.get("gradingResult") or {}
    reason = grading.get("reason") or row.get("error")
    failed = [part for part in grading.get("componentResults") or [] if not part["pass"]]
    has_grader_error = failed and all((part.get("metadata") or {}).get("graderError") for part in failed)
    if not row["success"] and (row.get("failureReason") == _ERROR_FAILURE_REASON or has_grader_error):
        return {_PASS_METRIC: make_stored_score(None, strip_secrets(reason))}
    if not isinstance(row["success"], bool):
        raise TypeError("success is neither true nor false")
    named_scores = {
        f"promptfoo/metric.{name}": make_stored_score(value) for name, value in (row.get("namedScores") or {}).items()
    }
    verdict = make_stored_score(row["success"], None if row["success"] else reason)
    return {_PASS_METRIC: verdict, "promptfoo/score": make_stored_score(row.get("score")), **named_scores}


def _build_manifest(root: Row, summary: Row, row: Row) -> dict[str, Any]:
    provider, index = row["provider"], row.get("promptIdx")
    prompts = summary.get("prompts") or []
    prompt = prompts[index] if index is not None and index < len(prompts) else {}
    configured = (root.get("config") or {}).get("providers")
    entries = [entry for entry in to_list(configured) if isinstance(entry, dict)]
    identity = provider["id"], provider.get("label") or ""
    configs = [entry.get("config") for entry in entries if (entry.get("id"), entry.get("label", "")) == identity]
    counts = {name: value for name, value in (prompt.get("metrics") or {}).items() if name.endswith("Count")}
    return {
        "model": provider["id"],
        "sampling": extract_sampling_settings(provider.get("config") or (configs[0] if len(configs) == 1 else None))
        | extract_sampling_settings(prompt.get("config")),
        "prompt_hash": hash_json(prompt.get("raw") or _get_system_names(row)[1]),
        "imported": drop_none_values(
            {
                "version": (root.get("metadata") or {}).get("promptfooVersion"),
                "created": summary.get("timestamp"),
                "provider": _get_system_names(row)[0],
                "prompt": _get_system_names(row)[1],
                "reported": counts or None,
            }
        ),
    }
