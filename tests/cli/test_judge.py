import json

import evaltools as et
from evaltools.cli import main
from tests.judges.scripted import judge_by_wording, make_judge_cases, make_judge_outputs
from tests.makers import write_jsonl
from tests.mock_server import MockServer

TRUTHS = [i % 4 > 0 for i in range(200)]


def test_judge_label_rescore_and_gate(tmp_path, monkeypatch, capsys):
    def command(*words):
        capsys.readouterr()
        return main(words), *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "cases.jsonl", make_judge_cases(200))
    write_jsonl(tmp_path / "labels.jsonl", [{"id": f"c{i}", "label": ok} for i, ok in enumerate(TRUTHS[:40])])
    et.score(make_judge_cases(200), make_judge_outputs(TRUTHS)).save("run")
    with MockServer(lambda call: judge_by_wording({"input": call.prompt})) as server:
        (tmp_path / "eval.toml").write_text(
            'cases = "cases.jsonl"\nscorers = ["defaults"]\n[judges.grounded]\nkind = "faithfulness"\n'
            f'system = {{provider = "openai", model = "m", base_url = "{server.url}/v1"}}\n'
        )
        assert json.loads(command("judge", "run", "--estimate", "--json")[1])["grounded"]["requests"] == 200
        assert not server.calls
        code, captured, _ = command("judge", "run", "--json")
        assert (code, json.loads(captured)["scorers"]["grounded"]["mean"]) == (0, 0.75)
        code, _, error = command("gate", "run", "run")
        assert code == 2 and "uncalibrated judge grounded" in error
        assert "CALIBRATED" in command("judge", "run", "--labels", "labels.jsonl")[2]
        assert json.loads(command("score", "run", "--json")[1])["micro"]["rate"] == 0.75
        assert command("gate", "run", "run", "--strict")[0] == 0
        assert len(server.calls) == 200


def test_eval_toml_makes_panels_and_cascades(tmp_path):
    (tmp_path / "eval.toml").write_text(
        '[systems.big]\nprovider = "openai"\nmodel = "big"\nbase_url = "http://127.0.0.1:1/v1"\n'
        '[judges.faithfulness]\nsystem = [{provider = "nli"}, "tests.judges.scripted:judge_by_wording"]\n'
        'strong = "big"\naudit = 0.2\ndiagnostic = true\n'
    )
    judgments = et.project(tmp_path).judge("faithfulness", [{"id": "1", "output": "It has no context."}])
    assert judgments.judge.models == [
        "MoritzLaurer/DeBERTa-v3-large-mnli-fever-anli-ling-wanli",
        "judge_by_wording",
        "big",
    ]
    assert (judgments.judge.audit, judgments.is_check) == (0.2, False)
