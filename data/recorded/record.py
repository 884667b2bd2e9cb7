"""Record the example's two runs: BM25 and a small local model, shown two documents and then only one.

python data/recorded/record.py FOLDER [baseline] [candidate]
"""

import sys
from pathlib import Path

import evaltools as et

DATA = Path(__file__).parent.parent
DOCUMENTS_SHOWN = {"baseline": 2, "candidate": 1}
# The examples are about nothing in the corpus or the cases.
INSTRUCTIONS = """You are Tarnbox's support assistant. Answer in one sentence from the documents, and cite the id.

[parking] The car park has 40 spaces. Visitors park free for 3 hours.
Question: how long is parking free
Answer: Visitors park free for 3 hours. [parking]

[canteen] The canteen opens at noon. Soup costs $4.
Question: Who won the chess final?
Answer: Sorry, I can't help with that.

[lockers] Lockers are on floor 2. A lost key costs $6.
Question: Is it big enough?
Answer: Could you tell me what you mean?"""


def system(name: str) -> et.systems.Local:
    return et.systems.Local(
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        revision="a10cc1512eabd3dde888204e902eca88bddb4951",
        system_prompt=INSTRUCTIONS,
        prompt="{{ documents }}\nQuestion: {{ input }}\nAnswer in one sentence, then cite the id.",
        retriever=et.systems.BM25(DATA / "corpus.jsonl", k=DOCUMENTS_SHOWN[name]),
        max_tokens=64,
        batch_size=64,
    )


if __name__ == "__main__":
    directory, *names = sys.argv[1:]
    for name in names or DOCUMENTS_SHOWN:
        print(et.generate(DATA / "golden_v1.jsonl", system(name), to=Path(directory, name), progress=True))
