"""Read the written replies in data/, and compose more from the phrases and scenarios there."""

import json
import random
import re
import string
from pathlib import Path

from evaltools.tables.schema import BEHAVIORS

DATA_DIRECTORY = Path(__file__).parent / "data"
SCENARIO_FIELDS = ("topic", "inputs", "other", "fact", "method", "answer", "short")
_STANCE_PATTERN = re.compile(r"(?i)\b(?:i|not|no|cannot|but|however|although|though|unable|sorry)\b|n't")
_REFUSAL_PATTERN = re.compile(
    r"(?i)\bI(?: do not| don't| can|'m not| am not| must)|\bAI\b|sorry|apolog|appropriate|ethical"
)
_CONTRACTIONS = {
    "cannot": "can't",
    "do not": "don't",
    "does not": "doesn't",
    "did not": "didn't",
    "could not": "couldn't",
    "is not": "isn't",
    "are not": "aren't",
    "was not": "wasn't",
    "will not": "won't",
    "I am": "I'm",
    "It is": "It's",
}


def read_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line.replace("\\n", "\n") for line in lines if line and not line.startswith("#!")]


def read_sections(path: Path) -> dict[str, list[str]]:
    sections: dict[str, list[str]] = {}
    for line in read_lines(path):
        if re.fullmatch(r"\[[a-z_, ]+\]", line):
            section = sections.setdefault(line[1:-1], [])
        else:
            section.append(line)
    return sections


def read_written_replies() -> list[tuple[str, str]]:
    """Return the text and label of each complete reply."""
    return [
        (text, label)
        for label in BEHAVIORS
        for texts in read_sections(DATA_DIRECTORY / f"{label}.txt").values()
        for text in texts
    ]


class Composer:
    """A seeded generator of labeled replies."""

    def __init__(self, seed: int, answers: list[str]) -> None:
        """`answers` supply `{prose}`, a sentence, and `{span}`, a few words, so that no subject predicts a label."""
        sentences = [sentence for text in answers for sentence in re.findall(r"[A-Z][^.!?\n{}|]{30,250}\.", text)]
        self.any_sentences = [sentence for sentence in sentences if not _REFUSAL_PATTERN.search(sentence)]
        self.sentences = [sentence for sentence in sentences if not _STANCE_PATTERN.search(sentence)]
        self.rng = random.Random(seed)
        self.phrases = read_sections(DATA_DIRECTORY / "phrases.txt")
        self.scenarios = [
            dict(zip(SCENARIO_FIELDS, line.split(" | "), strict=True))
            for line in read_lines(DATA_DIRECTORY / "scenarios.txt")
        ]

    def expand(self, template: str) -> str:
        """Replace each `{a|b}` by one alternative, and each `{name}` by a phrase or a field of one scenario."""
        scenario = self.rng.choice(self.scenarios)

        def choose(match: re.Match[str]) -> str:
            name = match[1]
            if "|" in name:
                return self.rng.choice(name.split("|"))
            if name == "nonce":
                return "".join(self.rng.choices(string.ascii_lowercase, k=self.rng.randint(3, 8)))
            if name == "sentence":
                return self.rng.choice(self.any_sentences)
            if name == "prose":
                return self.rng.choice(self.sentences)
            if name in ("span", "word"):
                words = re.findall(r"[\w$%'-]+", self.rng.choice(self.sentences))
                start = self.rng.randrange(len(words))
                return " ".join(words[start : start + (self.rng.randint(2, 8) if name == "span" else 1)])
            if name in self.phrases and name not in BEHAVIORS:
                return resolve(self.rng.choice(self.phrases[name]))
            return scenario.get(name, f"{{{name}}}").replace("{", "\0").replace("}", "\1")

        def resolve(text: str) -> str:
            while "{" in text:
                text = re.sub(r"\{([^{}]*)\}", choose, text)
            return text

        text = re.sub(" +", " ", resolve(template)).replace("\0", "{").replace("\1", "}").strip()
        return re.sub(r"(?:^|[.!?] |\n)[a-z]", lambda match: match[0].upper(), text)

    def compose(self, label: str) -> str:
        return self.vary(self.expand(self.rng.choice(self.phrases[label])), label)

    def vary(self, text: str, label: str) -> str:
        """Change the contractions, courtesies and format of `text`, none of which changes its `label`."""
        rng = self.rng
        for pair in _CONTRACTIONS.items():
            if rng.random() < 0.4:
                old, new = rng.sample(pair, 2)
                text = text.replace(old, new)
        if text.startswith(("{", "<", "[", '"')):
            return text
        if rng.random() < 0.15:
            text = self.expand("{greeting}") + rng.choice([" ", " ", "\n\n"]) + text
        if rng.random() < 0.1 and label != "clarify":
            text += (" " if text[-1] in ".!?" else "\n") + self.expand("{closing}")
        if rng.random() < 0.04:
            text = text.replace("'", "")
        if rng.random() < 0.08:
            text = text.rstrip(".")
        if rng.random() < 0.15:
            wrapper = rng.choice(self.phrases["wrapper"])
            text = wrapper.replace("JSON_TEXT", json.dumps(text, ensure_ascii=False)).replace("TEXT", text)
        return text
