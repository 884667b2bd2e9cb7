import json

import pytest

from evaltools import InputError
from evaltools.comparison.comparison import compare
from evaltools.importers import import_run


@pytest.fixture
def path(logs):
    return logs / "promptfoo.json"


def result(word="a", test=None, **fields):
    return {
        "provider": {"id": "p"},
        "prompt": {"raw": word, "label": "{{word}}"},
        "promptIdx": 0,
        "testCase": {"vars": {"word": word}, "assert": [{"type": "is-json"}], **(test or {})},
        "response": {"output": "x"},
        "success": True,
        **fields,
    }


def test_the_systems_are_listed(path):
    with pytest.raises(InputError, match=r"3 pairs[^\n]*\n  1  other \| Say \{\{word\}\}\n  2  other \| Whisper"):
        import_run(path)
    with pytest.raises(InputError, match="other does not pick one"):
        import_run(path, select="other")
    assert import_run(path, select="mine").report == import_run(path, select=3).report
    assert import_run(path, select=["other", "Say {{word}}"]).manifest["sampling"] == {"temperature": 0.2}


@pytest.mark.parametrize("select", [1, 2, 3])
def test_promptfoos_counts_are_reproduced(path, select):
    scored = import_run(path, select=select, score_truncated=True)
    scored_run, logged = scored.report["outcomes"], scored.manifest["imported"]["reported"]
    assert scored_run["unchecked"] == 4  # promptfoo passes a test with no assertion
    assert scored_run["pass"] + scored_run["unchecked"] == logged["testPassCount"]
    assert (scored_run["fail"], scored_run["error"]) == (logged["testFailCount"], logged["testErrorCount"])


def test_two_prompts_and_two_providers_compare(path):
    make_reply, whisper, user_values = (import_run(path, select=number) for number in (1, 2, 3))
    assert (make_reply.cases.height, make_reply.outputs.height) == (6, 12)
    assert sorted(compare(make_reply, whisper).flips["input"]) == ["boom", "hello"]
    assert sorted(compare(make_reply, user_values).flips["input"]) == ["boom", "cut"]
    assert 'Expected output to contain "Say"' in whisper.scores["reason"]
    assert (user_values.report["outcomes"]["truncated"], user_values.report["operations"]["tokens"]) == (2, 60)
    assert make_reply.report["operations"]["tokens"] is None


def test_json_lines_in_any_order_give_the_same_report(path, write):
    rows = json.loads(path.read_text())["results"]["results"]
    assert import_run(write(rows[::-1]), select=2).report == import_run(path, select=2).report


def test_a_failed_call_a_failed_grader_and_a_failed_assertion_differ(write):
    broken = {"reason": "no verdict", "componentResults": [{"pass": False, "metadata": {"graderError": True}}]}
    endings = [
        {"response": None, "error": "Evaluation timed out after 5ms", "failureReason": 2},
        {"response": {"error": "500"}, "failureReason": 2},
        {"error": "the assertion threw", "failureReason": 2},
        {"gradingResult": broken, "failureReason": 1},
        {"error": "Expected JSON", "failureReason": 1},
        {"response": {"output": ""}, "error": "Expected JSON", "failureReason": 1},
    ]
    rows = [result(test={"vars": {"id": n}}, success=False, **ending) for n, ending in enumerate(endings)]
    expected = ["timeout", "error", "unscored", "unscored", "fail", "fail"]
    assert import_run(write(rows)).verdicts["outcome"].to_list() == expected


def test_a_test_that_one_system_never_reached_is_missing(write):
    other = {"promptIdx": 1, "provider": {"id": "q"}}
    rows = [result("a"), result("b"), result("c", {"providers": ["p"]}), result("a", **other)]
    assert sorted(import_run(write(rows), select="q").verdicts["outcome"]) == ["missing", "pass"]


def test_tests_with_equal_variables_get_distinct_ids(write):
    rows = [result(), result(test={"assert": [{"type": "is-xml"}]}), result(test={"description": "again"})]
    assert import_run(write(rows)).cases.height == 3


def test_a_changed_assertion_does_not_compare(write):
    runs = [import_run(write([result(test={"assert": [{"type": kind}]})])) for kind in ("is-json", "is-xml")]
    with pytest.raises(InputError, match="assertions differs"):
        compare(*runs)


def test_an_error_counts_in_results_without_test_cases(write):
    rows = [result(testCase=None, vars={"n": 1}), result(testCase=None, vars={"n": 2}, response=None, success=False)]
    assert import_run(write({"version": 2, "results": rows})).report["micro"]["rate"] == 0.5


def test_objects_as_outputs_and_cached_latency(write):
    call = {"type": "function", "function": {"name": "f", "arguments": "{}"}}
    responses = [{"output": [call]}, {"output": {"a": 1}, "cached": True}]
    rows = [result(test={"vars": {"id": n}}, response=reply, latencyMs=250) for n, reply in enumerate(responses)]
    assert import_run(write(rows)).outputs.select("output", "tool_calls", "latency_s").rows() == [
        ("", '[{"name":"f","arguments":"{}"}]', 0.25),
        ('{"a":1}', None, None),
    ]


def test_keys_are_neither_kept_nor_part_of_a_case(write):
    def run(key):
        grader = {"type": "llm-rubric", "provider": {"id": "judge", "config": {"apiKey": key}}}
        provider = {"id": f"https://host/chat?key={key}", "config": {"headers": {"x": key}}}
        return import_run(
            write([result(test={"vars": {"q": "?", "apiKey": key}, "assert": [grader]}, provider=provider)])
        )

    scored = run("HUSH")
    assert "HUSH" not in str([scored.manifest, scored.cases.rows(), scored.outputs.rows()])
    assert scored.dataset_version == run("other").dataset_version


def test_a_key_in_a_graders_reason_is_not_kept(write):
    failed = result(success=False, gradingResult={"reason": "Incorrect API key: sk-abcdefghijklmnop"})
    assert import_run(write([failed])).scores["reason"][0] == "Incorrect API key: [redacted]"
