"""How often `language` is right, by length of text, on the translated messages of a Debian system.

    python benchmarks/language.py [LOCALE_FOLDER]

The margins were chosen on the catalogues of GTK, GLib and system-config-printer, which are not used here.
"""

import gettext
import random
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from evaltools.scoring.pipeline import score

LANGUAGES = (
    "ar bg ca cs da de el es fa fi fr gl he hi hu id it ja ko nb nl pl pt_BR ro ru sk sv th tr uk vi zh_CN zh_TW"
)
CATALOGS = ("PackageKit", "Linux-PAM", "software-properties", "gsettings-desktop-schemas", "appstream", "apt")
NEIGHBORS = {
    "es": "pt_BR",
    "it": "es",
    "de": "nl",
    "ru": "uk",
    "ja": "zh_CN",
    "zh_CN": "zh_TW",
    "sv": "da",
    "ar": "fa",
}
LENGTHS = {"1 to 2": range(1, 3), "3 to 5": range(3, 6), "6 to 10": range(6, 11), "over 10": range(11, 1000)}


def read_messages(directory: Path, language: str) -> Iterator[tuple[str, str]]:
    """English messages and their translations, without those that hold placeholders, options or markup."""
    for name in CATALOGS:
        if (path := directory / language / "LC_MESSAGES" / f"{name}.mo").exists():
            with path.open("rb") as file:
                catalog = vars(gettext.GNUTranslations(file))["_catalog"]
            for english, text in catalog.items():
                if isinstance(english, str) and english != text and not re.search("[%<_\x04]|--|[a-z][A-Z]", english):
                    yield english, text


def run_trials(directory: Path) -> Iterator[tuple[str, str, str, str]]:
    neighbors = NEIGHBORS | {second: first for first, second in NEIGHBORS.items()}
    for language in LANGUAGES.split():
        pairs = sorted(read_messages(directory, language))
        for words, lengths in LENGTHS.items():
            fitting = [pair for pair in pairs if len(pair[0].split()) in lengths]
            for english, text in random.Random(0).sample(fitting, min(40, len(fitting))):
                yield words, "right language", language, text
                yield words, "English instead", language, english
                if language in neighbors:
                    yield words, "a neighbour instead", neighbors[language], text


if __name__ == "__main__":
    locales = Path(sys.argv[1] if len(sys.argv) > 1 else "/usr/share/locale")
    rows = pl.DataFrame(list(run_trials(locales)), schema=["words", "answer", "language", "output"], orient="row")
    with pl.Config(tbl_rows=20):
        print(score(rows, scorers=["language"]).slices(["answer", "words"]))
