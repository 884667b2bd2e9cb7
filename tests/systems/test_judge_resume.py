"""A hosted judge after an interrupt or `kill -9`."""

import os
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

import evaltools as et
from tests.mock_server import HANG_REQUEST

VERDICT = '{"rationale": "It does.", "label": "YES"}'
ROWS = [{"input": f"q{n}", "output": f"a{n}"} for n in range(30)]
PROGRAM = f"""
import signal, sys
import evaltools as et
signal.signal(signal.SIGINT, signal.default_int_handler)
judge = et.judges.get("relevance", et.systems.OpenAI("mock", base_url=sys.argv[1] + "/v1", api="responses"))
et.judge({ROWS!r}, judge, to=sys.argv[2], concurrency=4)
"""


@pytest.mark.skipif(os.name != "posix", reason="sends signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_only_requests_in_flight_are_sent_again(server, run_directory, signal_name):
    stalled = threading.Event()

    def script(call):
        if len(server.calls) == 14:
            stalled.set()
        return HANG_REQUEST if 10 < len(server.calls) <= 14 else VERDICT

    server.script = script
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, server.url, run_directory], stderr=subprocess.DEVNULL
    ) as child:
        try:
            assert stalled.wait(120)
        finally:
            child.send_signal(getattr(signal, signal_name))
    judgments = et.judge(ROWS, et.judges.get("relevance", server.responses()), to=run_directory)
    assert judgments.table["label"].to_list() == ["YES"] * 30 and judgments.spend.cached == 10
    assert Counter(Counter(server.prompts).values()) == {1: 26, 2: 4}
