import shutil

import evaltools as et
from tests.makers import make_scored


def save_run(directory, failure_count):
    return make_scored([index >= failure_count for index in range(20)]).save(directory).parent


def test_history_marks_promotions_and_names_current_baseline(tmp_path, monkeypatch):
    (tmp_path / "eval.toml").write_text('baselines = "frozen"')
    runs, baselines = tmp_path / "runs", tmp_path / "frozen"
    et.promote(save_run(runs / "candidate", 3), "replaced since", folder=baselines)
    shutil.rmtree(runs / "candidate")
    et.promote(save_run(runs / "old name", 2), "<b>renamed</b> since", folder=baselines)
    (runs / "old name").rename(runs / "renamed")
    in_memory = make_scored([True] * 20)
    in_memory.save(runs / "best")
    et.promote(in_memory, "from memory", folder=baselines)
    save_run(runs / "candidate", 3)

    history = et.history(runs)
    assert history.promotions.drop("when").rows() == [
        ("001", None, "replaced since", False),
        ("002", "renamed", "<b>renamed</b> since", False),
        ("003", "best", "from memory", True),
    ]
    assert "The current baseline is 003, from the run best." in repr(history)
    html = history._repr_html_()
    chart = html[html.index("<svg") : html.index("</svg>")]
    assert "002: &lt;b&gt;renamed" in chart and "003: from memory" in chart
    assert "<b>renamed" not in html and "replaced since" in html
    assert et.history(baselines).promotions["run"].to_list() == ["001", "002", "003"]


def test_corrupt_promotion_log_is_reported_and_runs_are_kept(tmp_path):
    save_run(tmp_path / "runs" / "only", 1)
    (tmp_path / "log.jsonl").write_text("{")
    history = et.history(tmp_path / "runs", baselines=tmp_path)
    assert history.table.height == 1 and "log.jsonl line 1 is not a promotion" in repr(history)
