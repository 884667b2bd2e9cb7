import importlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import evaltools as et
from evaltools import parallel
from evaltools.cli import main
from evaltools.runs.store import serialize_json
from evaltools.scoring import executor
from tests.makers import make_cases, make_outputs, write_jsonl

CASES = make_cases(300, reference=lambda i: f"yes {i}", cluster=lambda i: i // 2, capability=lambda i: f"s{i % 3}")
OUTPUTS = make_outputs([i % 7 > 0 for i in range(300)])


def test_worker_processes_give_identical_report(monkeypatch):
    expected = serialize_json(et.score(CASES, OUTPUTS).report)
    monkeypatch.setattr(executor, "CHUNK_ROW_COUNT", 40)
    monkeypatch.setattr(parallel, "MIN_SECONDS_FOR_PROCESSES", 0)
    monkeypatch.setattr(parallel, "get_worker_count", lambda client: 2)
    monkeypatch.setattr(parallel.time, "process_time", lambda: 0)
    assert set(parallel.run_jobs_locally([os.getpid] * 6)) > {os.getpid()}
    assert serialize_json(et.score(CASES, OUTPUTS).report) == expected


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two worker processes, on loopback."""
    distributed = pytest.importorskip("distributed")
    address = tmp_path / "scheduler.json"
    shared_options = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        address,
    ]

    def start_process(program, *options):
        command = [sys.executable, "-m", f"distributed.cli.{program}", *shared_options, *options]
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)

    processes = [start_process("dask_scheduler", "--port", "0")]
    processes += [start_process("dask_worker", "--no-nanny", "--nthreads", "2") for _ in range(2)]
    try:
        with distributed.Client(scheduler_file=str(address), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_gives_identical_report_after_worker_is_killed(cluster, tmp_path, capsys):
    client, worker_processes = cluster
    files = [str(write_jsonl(tmp_path / f"{name}.jsonl", rows)) for name, rows in (("c", CASES), ("o", OUTPUTS))]
    for name, options in (("local", []), ("remote", ["--scheduler", client.scheduler.address])):
        assert main(["score", *files, "--to", str(tmp_path / name), *options]) == 0
    assert (tmp_path / "remote/v1/report.json").read_bytes() == (tmp_path / "local/v1/report.json").read_bytes()

    pid_directory = str(tmp_path)

    def check_slowly(case, result):
        Path(pid_directory, f"{os.getpid()}.pid").touch()
        time.sleep(0.005)
        return result["output"] == "yes"

    def kill_worker_when_busy():
        deadline = time.monotonic() + 60
        while not Path(pid_directory, f"{worker_processes[0].pid}.pid").exists() and time.monotonic() < deadline:
            time.sleep(0.005)
        worker_processes[0].kill()

    killer = threading.Thread(target=kill_worker_when_busy)
    killer.start()
    remote = et.score(CASES, OUTPUTS, ["defaults", check_slowly], client=client)
    killer.join()
    assert {int(path.stem) for path in tmp_path.glob("*.pid")} == {process.pid for process in worker_processes}
    assert serialize_json(remote.report) == serialize_json(et.score(CASES, OUTPUTS, ["defaults", check_slowly]).report)


def test_cluster_runs_code_and_sql_in_sandbox(sandbox, cluster, tmp_path, monkeypatch):
    (database := tmp_path / "shop.sql").write_text("CREATE TABLE t (n); INSERT INTO t VALUES (1)")
    rows = [{"tests": "assert x % 4", "output": f"x = {i}"} for i in range(40)]
    rows += [{"database": str(database), "reference": "SELECT n FROM t", "output": f"SELECT {i}"} for i in range(2)]
    remote = et.score(rows, scorers=["code", "sql"], client=cluster[0])
    assert [remote.report["outcomes"][outcome] for outcome in ("pass", "fail")] == [31, 11]
    monkeypatch.setenv("EVALTOOLS_CACHE", str(tmp_path / "cold"))
    assert serialize_json(remote.report) == serialize_json(et.score(rows, scorers=["code", "sql"]).report)


def test_cluster_runs_embedding_scorer(cluster):
    def embed_letter_counts(texts):
        return [[text.count(letter) + 0.5 for letter in "yesno0123"] for text in texts]

    scorers = [et.scorers.get("embedding", model=embed_letter_counts)]
    remote = et.score(CASES, OUTPUTS, scorers, client=cluster[0])
    assert remote.report["scorers"]["embedding"]["n"] == 300
    assert serialize_json(remote.report) == serialize_json(et.score(CASES, OUTPUTS, scorers).report)


def test_cluster_needs_user_module_only_on_workers(cluster, tmp_path, monkeypatch):
    client, directory = cluster[0], tmp_path / "modules"
    directory.mkdir()
    (directory / "team_checks.py").write_text("def is_yes(case, result):\n    return result['output'] == 'yes'\n")
    monkeypatch.syspath_prepend(directory)
    scorers = [importlib.import_module("team_checks").is_yes]
    with pytest.raises(et.InputError, match='a Dask worker cannot import the module "team_checks"'):
        et.score(CASES, OUTPUTS, scorers, client=client)
    client.run(lambda path: sys.path.append(path), str(directory))
    assert et.score(CASES, OUTPUTS, scorers, client=client).report == et.score(CASES, OUTPUTS, scorers).report
    assert not client.run_on_scheduler(lambda: "evaltools" in sys.modules)


def test_adding_scorer_computes_only_new_scorer(tmp_path, monkeypatch, capsys):
    scored_names, build_score_table = [], executor._build_score_table
    et.score(CASES, OUTPUTS).save(tmp_path)
    monkeypatch.setattr(
        executor,
        "_build_score_table",
        lambda scorer, *rest: scored_names.append(scorer.name) or build_score_table(scorer, *rest),
    )
    assert main(["score", str(tmp_path), "--add", "numeric", "--json"]) == 0
    assert scored_names == ["numeric"]
    assert json.loads(capsys.readouterr().out) == et.score(CASES, OUTPUTS, ["defaults", "numeric"]).report
    scored_names.clear()
    et.score([case | {"must_contain": "no"} for case in CASES], tmp_path, add="chrf")
    assert {"contains", "numeric", "chrf"} <= set(scored_names)
