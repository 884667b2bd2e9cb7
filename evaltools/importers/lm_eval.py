"""The samples files of lm-evaluation-harness, with the results file where it lies beside them."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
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
    read_json_document,
    require_single_document,
    serialize_stored_scores,
    translate_field_errors,
)
from evaltools.tables import Row, dump_json, hash_json

_QUESTION_FIELDS = ("question", "problem", "query", "prompt", "input", "ctx", "goal", "sentence", "text")


def parse_sample_line(line: Row) -> tuple[Row, Row]:
    """The prompt goes with the output: its few-shot examples and chat template belong to the run."""
    requests = line["arguments"]
    if isinstance(requests, dict):
        numbered = [requests[f"gen_args_{index}"] for index in range(len(requests))]
        requests = [[request["arg_0"], request.get("arg_1")] for request in numbered]
    doc, target = line["doc"], line["target"]
    fields = {name.lower(): value for name, value in doc.items() if isinstance(value, str)}
    question = next((fields[name] for name in _QUESTION_FIELDS if name in fields), None)
    case = extract_user_columns(doc) | drop_none_values({"input": question})
    prompt, second_argument = [*requests[0], None][:2]
    if isinstance(second_argument, dict):
        reference, output = _parse_target_list(target), _parse_generation(line)
    elif len(requests) > 1:
        reference, output = _parse_multiple_choice(requests, line["filtered_resps"], _parse_target_list(target), doc)
    else:  # a likelihood of the target itself: the model wrote nothing
        reference, output = target, {"output": ""}
    return case | {"reference": reference}, output | {
        "prompt": prompt if isinstance(prompt, str) else dump_json(prompt)
    }


def _parse_target_list(target: Any) -> Any:
    """lm-eval writes a list of targets as Python prints it. `[1, 2]` may as well be one answer."""
    if isinstance(target, str) and target.startswith(("['", '["')):
        with suppress(SyntaxError, ValueError):
            return ast.literal_eval(target)
    return target


def _parse_generation(line: Row) -> Row:
    replies, answer = line["resps"][0], line["filtered_resps"][0]
    if isinstance(answer, list) and len(answer) == 1:
        answer = answer[0]
    answer = answer if isinstance(answer, str) else dump_json(answer)
    # Repeats are scored as one, by vote or by their first.
    return {"output": replies[0] if len(replies) == 1 else answer, "extracted": answer}


def _parse_multiple_choice(requests: list[Any], replies: list[Any], target: Any, doc: Row) -> tuple[Any, Row]:
    """Return the correct choice, and the most likely one as the output."""
    if requests[0][0]:  # mutual information asks for every choice again with no context
        requests = [request for request in requests if request[0]]
    likelihoods = [float(reply[0]) for reply in replies[: len(requests)]]
    best = likelihoods.index(max(likelihoods))
    choices: list[str] = [continuation.strip() for _, continuation in requests]
    if len(set(choices)) == 1:  # the choices are contexts, as in Winogrande
        return None, {"output": f"choice {best + 1}", "loglikelihoods": likelihoods}
    if isinstance(target, str) and re.fullmatch(r"\[[\d, ]+\]", target) and target not in choices:
        target = re.findall(r"\d+", target)
    numbers = {str(value) for value in doc.values() if isinstance(value, int)}

    def resolve_target(raw_target: Any) -> str:
        """A target is a choice's position or its text, and the file has both as text."""
        item = str(raw_target).strip()
        is_text = item in choices and item in doc.values() and item not in numbers
        return choices[int(item)] if item.isdecimal() and int(item) < len(choices) and not is_text else item

    reference = [*map(resolve_target, target)] if isinstance(target, list) else resolve_target(target)
    return reference, {"output": choices[best], "loglikelihoods": likelihoods}


_SAMPLES_FILENAME_PATTERN = re.compile(r"samples_(?P<task>.+)_(?P<date>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl(\.gz)?")
_ACCURACY_METRIC_PATTERN = re.compile(r"(.+_)?(acc|accuracy|em|exact_match)(_.+)?|exact|math_verify|pass(@|_at_)1")
_NON_METRIC_KEYS = {"doc_id", "doc", "target", "arguments", "resps", "filtered_resps", "filter", "metrics"}
_PROMPT_KEYS = ("description", "doc_to_text", "doc_to_choice", "num_fewshot")
_LIKELIHOOD_METRICS = ("perplexity", "word_perplexity", "byte_perplexity", "bits_per_byte")


def matches_format(document: JsonDocument) -> bool:
    return document.has_keys("doc_id", "resps") or document.has_keys("results", "configs")


def read_log(documents: list[JsonDocument], selection: ImportSelection) -> ImportedLog:
    results, tasks = _load_tasks(documents, selection)
    filters = {task: _group_by_filter(document) for task, document in tasks.items()}
    filter_by_task = _select_filters(filters, selection, documents[0].path)
    cases, outputs = [], []
    tasks_by_metric: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for task, name in filter_by_task.items():
        values: dict[str, set[float | None]] = defaultdict(set)
        for number, (location, line) in sorted(filters[task][name].items()):
            with translate_field_errors("an lm-eval sample", location):
                case, output = parse_sample_line(line)
                stored_scores = _extract_scores(line, output.get("extracted"))
            task_columns = {"id": f"{task}/{number}", "capability": task, "task": task}
            cases.append(case | (task_columns if len(tasks) > 1 else {"id": number}))
            outputs.append({"id": cases[-1]["id"], **output, **serialize_stored_scores(stored_scores)})
            for metric, stored in stored_scores.items():
                values[metric].add(stored.get("value"))
        # acc and acc_norm are two readings of one answer; requiring both would match neither headline.
        check = next((metric for metric, seen in values.items() if _is_accuracy(metric, seen)), None)
        for metric in values:
            tasks_by_metric[metric, metric == check].append(task)
    scorers = [
        ImportedScorer(
            metric=metric,
            options={"filter": used} if (used := sorted({filter_by_task[task] for task in where} - {"none"})) else None,
            is_verdict=verdict,
            where={"task": where} if len(where) < len(tasks) else None,
            label=f"{metric}.value" if not verdict and (metric, True) in tasks_by_metric else None,
        )
        for (metric, verdict), where in sorted(tasks_by_metric.items())
    ]
    return ImportedLog(cases, outputs, _build_manifest(results, filter_by_task, len(cases)), scorers)


def _load_tasks(documents: list[JsonDocument], selection: ImportSelection) -> tuple[Row, dict[str, JsonDocument]]:
    """The results, or nothing if there are none, and the samples of each task to import."""
    if any(document.has_keys("results", "configs") for document in documents):
        return _load_selected_tasks(
            require_single_document(documents, "files with an lm-eval results file among them"), selection
        )
    tasks, dates = {}, set()
    for document in documents:
        filename_match = _SAMPLES_FILENAME_PATTERN.fullmatch(document.path.name)
        task = filename_match["task"] if filename_match else document.path.stem
        if task in tasks:
            raise InputError(f"{document.path} is a second file of the task {task}; import one run at a time")
        tasks[task] = document
        dates.add(filename_match["date"] if filename_match else None)
    selection.matched_terms.update(tasks if len(tasks) == 1 else ())
    results_path = documents[0].path.with_name(f"results_{dates.pop()}.json")
    return read_json_document(results_path).records[0] if results_path.is_file() and not dates else {}, tasks


def _load_selected_tasks(document: JsonDocument, selection: ImportSelection) -> tuple[Row, dict[str, JsonDocument]]:
    results, path = document.records[0], document.path
    date = re.search(r"\d{4}-\d\d-\d\dT[\d.-]*\d", path.name)
    files = {task: path.with_name(f"samples_{task}_{date and date[0]}.jsonl") for task in results["configs"]}
    groups = results.get("group_subtasks") or {}

    def list_group_tasks(name: str) -> list[str]:
        return [task for part in groups.get(name) or [] for task in list_group_tasks(part)] or [name]

    options = {name: list_group_tasks(name) for name in (*groups, *files)}
    if len(files) > 1:
        options["all"] = [*files]
        name = selection.select_option("tasks and groups", dict.fromkeys(options, ()), path)
    else:
        name = next(iter(files))
        selection.matched_terms.update([*options, "all"])
    for task in options[name]:
        if not files[task].is_file():
            raise InputError(
                f"{path} has no samples of {task} beside it ({files[task].name}); "
                "run lm-eval with --log_samples, and keep the files' names"
            )
    return results, {task: read_json_document(files[task]) for task in options[name]}


def _group_by_filter(document: JsonDocument) -> dict[str, dict[int, tuple[str, Row]]]:
    """A file has a line for each filter and document."""
    filters: dict[str, dict[int, tuple[str, Row]]] = defaultdict(dict)
    for location, line in document.iter_located_records():
        with translate_field_errors("an lm-eval sample", location):
            lines, number = filters[line.get("filter", "none")], int(line["doc_id"])
        if number in lines:
            raise InputError(
                f"{location}: doc_id {number} is also in {lines[number][0]}; keep one line for each document and filter"
            )
        lines[number] = location, line
    return filters


def _select_filters(filters: dict[str, dict[str, Any]], selection: ImportSelection, path: Path) -> dict[str, str]:
    filter_by_task = {}
    for task, names in filters.items():
        location = path if len(filters) == 1 else f"{path}, task {task},"
        filter_by_task[task] = selection.select_option("filters", dict.fromkeys(sorted(names), ()), location)
    return filter_by_task


def _extract_scores(line: Row, answer: str | None) -> dict[str, Row]:
    """The metrics that have a value for one document. BLEU, F1 and MCC have one only for the corpus."""
    names = line.get("metrics") or [n for n in line if n not in _NON_METRIC_KEYS and not n.endswith("_hash")]
    stored_scores = {}
    for name in names:
        value: Any = line.get(name)
        if name in _LIKELIHOOD_METRICS:  # stored as the log-likelihood, from which the corpus metric is made
            stored_scores["lm_eval/loglikelihood"] = make_stored_score(
                float(value[0] if isinstance(value, list) else value)
            )
        elif isinstance(value, str):  # how lm-eval writes NumPy's booleans and 32-bit floats
            with suppress(ValueError):
                stored_scores[f"lm_eval/{name}"] = make_stored_score(
                    float({"True": 1, "False": 0}.get(value, value)), compared_output=answer
                )
        elif value is None or isinstance(value, int | float):
            stored_scores[f"lm_eval/{name}"] = make_stored_score(value, compared_output=answer)
    return stored_scores


def _is_accuracy(metric: str, values: set[float | None]) -> bool:
    """TruthfulQA's `acc` is a probability, so the name alone does not decide it."""
    return bool(_ACCURACY_METRIC_PATTERN.fullmatch(metric.removeprefix("lm_eval/"))) and values <= {0, 1, None}


def _count_missing_documents(results: Row, tasks: Iterable[str], document_count: int) -> int | None:
    """How many of the documents that lm-eval scored are not in the files. `--samples` leaves its count too high."""
    scored: int = sum(results.get("n-samples", {}).get(task, {}).get("effective", 0) for task in tasks)
    return scored - document_count if scored > document_count and not results["config"].get("samples") else None


def _build_manifest(results: Row, filters: dict[str, str], document_count: int) -> dict[str, Any]:
    config = results.get("config") or {}
    tasks = {task: results.get("configs", {}).get(task, {}) for task in filters}
    settings = [extract_sampling_settings(task.get("generation_kwargs")) for task in tasks.values()]
    prompts = [[task.get(name) for name in _PROMPT_KEYS] for task in tasks.values()]
    chat = [results.get(name) for name in ("system_instruction_sha", "chat_template_sha")]
    return {
        "model": results.get("model_name") or config.get("model"),
        "sampling": settings[0] if all(task_settings == settings[0] for task_settings in settings) else {},
        "prompt_hash": hash_json([prompts, chat]) if results else None,
        "imported": drop_none_values(
            {
                "version": results.get("lm_eval_version"),
                "backend": config.get("model"),
                "model_revision": config.get("model_sha") or config.get("model_revision"),
                "commit": results.get("git_hash"),
                "tasks": {
                    name: drop_none_values(
                        {
                            "filter": filters[name],
                            "version": results.get("versions", {}).get(name),
                            "fewshot": task.get("num_fewshot"),
                            "documents": results.get("n-samples", {}).get(name, {}).get("effective"),
                            "metrics": task.get("metric_list"),
                        }
                    )
                    for name, task in tasks.items()
                },
                "absent": _count_missing_documents(results, tasks, document_count),
                "reported": {task: results["results"].get(task) for task in tasks} if results else None,
            }
        ),
    }
