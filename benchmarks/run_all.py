"""Every timed benchmark, one after another. Keep the machine otherwise idle.

python benchmarks/run_all.py [DATA]    # DATA holds the public data sets; without it, `code` and `math` are left out
"""

import subprocess
import sys
import time
from pathlib import Path

SCRIPTS = """
    scoring single_call overlap features behavior transcripts sql generation judging importing workflows ranking
    embedding local_model report_command explorers report scale fresh_clone
""".split()  # noqa: SIM905
SCRIPTS_WITH_DATA = ["execution", "answer_scorers"]

if __name__ == "__main__":
    commands = [[name, data] for data in sys.argv[1:2] for name in SCRIPTS_WITH_DATA] + [[name] for name in SCRIPTS]
    failed_names = []
    for name, *arguments in commands:
        print(f"\n## {name}\n", flush=True)
        start = time.perf_counter()
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments]).returncode:
            failed_names.append(name)
        print(f"\n({time.perf_counter() - start:.0f} s)", flush=True)
    sys.exit(f"failed: {', '.join(failed_names)}" if failed_names else 0)
