"""Language tags, and whether a text is written in the language of one."""

import math
import re
import threading
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl

_CONFUSABLE_LANGUAGES = [
    {"zh", "wuu", "yue"},
    {"ar", "ary", "arz"},
    {"no", "nn"},
    {"bs", "hr", "sr"},
    {"id", "ms"},
    {"en", "pcm"},
    {"he", "hbo"},
    {"el", "grc"},
    {"lv", "ltg"},
    {"uz", "uzs"},
]
"""Languages that the model does not reliably distinguish."""
_MODEL_LABEL_BY_CODE = {"nb": "no", "fil": "tl", "ckb": "ku", "gn": "gug", "ki": "kik", "kok": "gom"}
_WIDELY_WRITTEN = frozenset(
    "ar bn cs da de el en es fa fi fr he hi hu id it ja ko nl no pl pt ro ru sv th tr uk ur vi zh".split()  # noqa: SIM905
)
_SECOND_SCRIPT = {"sr": "Latn", "bs": "Cyrl", "uz": "Cyrl", "az": "Arab", "ku": "Arab", "pa": "Arab", "crh": "Latn"}
_UNICODE_SCRIPTS = {
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hang", "Hani"),
    "Hans": ("Hani",),
    "Hant": ("Hani",),
}
_NON_PROSE_PATTERN = r"(?s:```.*?```)|`[^`\n]+`|(?:https?://|www\.)[!-~]+|[!-~]+[@_][!-~]+|[a-z]{2,}(?:\.[a-z]{2,})+"
"""Code, addresses, identifiers and file names, which are detected as English in any output."""

# The log-likelihood margin, in nats, by which another language must exceed the expected one.
_DETECTION_MARGINS = {"English": 1.0, "widely written": 2.0, "rare": 4.0}
_MODEL_LOCK = threading.Lock()


@dataclass(frozen=True)
class LanguageTag:
    """The language and scripts that a tag such as `pt-BR` or `zh-Hans` requires. A region implies only a script."""

    name: str
    labels: frozenset[str]
    scripts: tuple[str, ...]
    han: str | None
    """`Hans` or `Hant`, where the tag chooses between them."""


@cache
def parse_language_tag(raw_tag: str) -> LanguageTag:
    """Parse a BCP 47 tag, a three-letter code or an English name. Raise ValueError if it is not detectable."""
    from babel.core import get_global

    primary_subtag, *subtags = re.split(r"[-_]", resolve_language_name(raw_tag).lower())
    language, *implied_subtags = get_global("language_aliases").get(primary_subtag, primary_subtag).split("_")
    label = _MODEL_LABEL_BY_CODE.get(language, language)
    if label not in _get_model().labels or label == "zxx":
        raise ValueError(f'cannot detect the language "{raw_tag}"; use a tag like en, pt-BR or zh-Hans')
    likely_subtags = get_global("likely_subtags")
    script = next((part.title() for part in subtags + implied_subtags if len(part) == 4 and part.isalpha()), None)
    regions = [f"{language}_{part.upper()}" for part in subtags if len(part) == 2]
    if script is None and regions and language == "zh":
        script = likely_subtags.get(regions[0], likely_subtags["zh"]).split("_")[1]
    default_script = likely_subtags.get(language, "und_Latn").split("_")[1]
    script_codes = [script] if script else [default_script, _SECOND_SCRIPT.get(label, default_script)]
    scripts = tuple(
        dict.fromkeys(unicode_script for code in script_codes for unicode_script in _UNICODE_SCRIPTS.get(code, (code,)))
    )
    try:
        pl.Series([""]).str.contains(_build_letter_pattern(scripts))
    except pl.exceptions.ComputeError:
        raise ValueError(f'unknown script in the language "{raw_tag}"; use one like Latn or Cyrl') from None
    accepted_labels = next((group for group in _CONFUSABLE_LANGUAGES if label in group), {label})
    return LanguageTag(
        _get_language_name(language),
        frozenset(accepted_labels),
        scripts,
        script if script in ("Hans", "Hant") else None,
    )


def resolve_language_name(language: str) -> str:
    """Return the tag of an English name such as `German`. Any other `language` is returned unchanged."""
    codes = {name.lower(): code for code, name in _load_language_names().items()}
    return codes.get(language.lower(), language)


def find_language_mismatches(texts: pl.Series, tag: LanguageTag) -> list[str | None]:
    """Return each text's detected language or script if it differs from `tag`, and otherwise None."""
    texts = texts.str.normalize("NFKC").str.replace_all(_NON_PROSE_PATTERN, " ")
    script_pattern = _build_letter_pattern(tag.scripts)
    if "Latn" not in tag.scripts:
        # Names and acronyms keep their Latin letters in any script; a lone name is no evidence of this one.
        without_names = texts.str.replace_all(r"[a-z]*[A-Z][A-Za-z]*", " ")
        texts = without_names.zip_with(
            texts.str.contains(script_pattern), texts.str.replace_all(r"\b[A-Z]{1,5}\b", " ")
        )
    script_counts, other_counts = (
        _count_weighted_letters(texts.str.replace_all(removal_pattern, ""))
        for removal_pattern in (f"[^{script_pattern}]", rf"[{script_pattern}\P{{L}}]")
    )
    if "Hira" not in tag.scripts:
        # Japanese may be mostly Chinese characters; 20% kana identifies it.
        other_counts += 9 * texts.str.count_matches(r"[\p{Hiragana}\p{Katakana}]")
    script_texts = texts.str.replace_all(rf"[\p{{L}}&&[^{script_pattern}]]+", " ")
    return [
        "another script"
        if other_count > script_count
        else (_detect_other_han_script(text, tag) or _detect_other_language(text, tag))
        if script_count
        else None
        for text, script_count, other_count in zip(script_texts, script_counts, other_counts, strict=True)
    ]


def detect_language(text: str) -> str:
    """Return the name of the most likely widely written language of `text`."""
    return _get_language_name(next(label for label, _ in _get_model().rank(text[:300]) if label in _WIDELY_WRITTEN))


def _build_letter_pattern(scripts: tuple[str, ...]) -> str:
    return r"[[\p{L}\p{M}]&&[" + "".join(rf"\p{{scx={script}}}" for script in scripts) + "]]"


def _count_weighted_letters(letters: pl.Series) -> pl.Series:
    """Count letters, weighting a Chinese, Japanese or Korean character as three."""
    return letters.str.len_chars() + 2 * letters.str.count_matches(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")


def _detect_other_han_script(text: str, tag: LanguageTag) -> str | None:
    """Each form of Chinese has a legacy encoding that lacks the characters peculiar to the other."""
    if tag.han is None:
        return None
    simplified, traditional = (len(text.encode(code, "ignore").decode(code)) for code in ("gb2312", "big5"))
    if tag.han == "Hans":
        return "traditional characters" if traditional > simplified else None
    return "simplified characters" if simplified > traditional else None


def _detect_other_language(text: str, tag: LanguageTag) -> str | None:
    """Return the most likely other language, if it exceeds its margin. One or two words rarely do."""
    if _get_model().classify(text)[0] in tag.labels:  # faster than ranking every language
        return None
    ranked = _get_model().rank(text)
    expected_score = next(score for label, score in ranked if label in tag.labels)
    # The model's scores grow overconfident with length; its authors use this square root as the temperature.
    temperature = math.sqrt(len(text.encode()))
    for label, score in ranked:
        if score <= expected_score:
            break
        kind = "English" if label == "en" else "widely written" if label in _WIDELY_WRITTEN else "rare"
        if label != "zxx" and (score - expected_score) / temperature > _DETECTION_MARGINS[kind]:
            return _get_language_name(label)
    return None


def _get_language_name(code: str) -> str:
    return _load_language_names().get(code, code)


@cache
def _load_language_names() -> dict[str, str]:
    from babel import Locale

    return dict(Locale("en").languages)


def _get_model() -> Any:
    """Return a private identifier, because any other caller can restrict the library's shared one."""
    with _MODEL_LOCK:
        return _load_model()


@cache
def _load_model() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)
