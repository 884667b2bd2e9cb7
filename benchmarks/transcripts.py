"""Time and memory for scoring transcripts of 30 steps, at two sizes.

python benchmarks/transcripts.py [COUNT]...
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import evaltools as et

STEP_COUNT = 30


def build_row(index):
    """Every third transcript has one wrong argument."""
    messages, expected_calls = [{"role": "user", "content": f"Update order {index}."}], []
    for step in range(STEP_COUNT - 1):
        name, arguments = f"tool_{step % 5}", {"order": index, "step": step}
        expected_calls.append({"name": name, "arguments": arguments})
        sent = arguments | {"order": -1} if index % 3 == 0 and step == 20 else arguments
        call = {"id": f"call_{step}", "type": "function", "function": {"name": name, "arguments": json.dumps(sent)}}
        result = json.dumps({"order": index, "status": "open", "note": "lorem ipsum " * 10})
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    messages.append({"role": "assistant", "content": "The order is updated."})
    return {"id": index, "expected_tool_calls": expected_calls, "max_steps": STEP_COUNT, "messages": messages}


def write_transcripts(path, count):
    with path.open("w") as file:
        file.writelines(json.dumps(build_row(index)) + "\n" for index in range(count))


def measure_scoring(count):
    with tempfile.TemporaryDirectory() as directory:
        write_transcripts(path := Path(directory, "transcripts.jsonl"), count)
        start = time.process_time()
        report = et.score(path).report
        seconds, size = time.process_time() - start, path.stat().st_size / 1e6
    assert report["operations"]["steps"] == count * STEP_COUNT and report["micro"]["passed"] == count * 2 // 3
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"| {count:,} | {size:.0f} MB | {seconds:.1f} CPU-s | {peak_megabytes:,.0f} MB |", flush=True)


if __name__ == "__main__":
    counts = sys.argv[1:] or ["2500", "10000"]
    if len(counts) == 1:
        measure_scoring(int(counts[0]))
    else:
        for count in counts:  # peak memory is per process
            subprocess.run([sys.executable, __file__, count], check=True)
