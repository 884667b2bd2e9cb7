"""IFEval's instruction types, as case columns for `constraints` and the other default checks."""

_LINE = r"[^\n]*\S[^\n]*"
_PARAGRAPH = rf"(?:{_LINE}\n)+\s*\n"


def escape_pattern(text):
    return "".join(f"\\{character}" if character in r"\.+*?()|[]{}^$#&-~" else character for character in text)


def build_bound(relation, count):
    return {"min": count} if relation == "at least" else {"max": count - 1}


def build_limits(*limits):
    return {"constraints": list(limits)}


def require_pattern(pattern, **bounds):
    return build_limits({"pattern": pattern, **bounds})


CASE_BUILDERS = {
    "change_case:capital_word_frequency": lambda capital_relation, capital_frequency: require_pattern(
        r"\b\p{Lu}+(?:-\p{Lu}+)*\b", **build_bound(capital_relation, capital_frequency)
    ),
    "change_case:english_capital": lambda: require_pattern(r"\p{Ll}", max=0) | {"language": "en"},
    "change_case:english_lowercase": lambda: require_pattern(r"\p{Lu}", max=0) | {"language": "en"},
    "combination:repeat_prompt": lambda prompt_to_repeat: require_pattern(
        rf"(?i)\A\s*{escape_pattern(prompt_to_repeat.strip())}"
    ),
    "combination:two_responses": lambda: require_pattern(r"\S\s*\*{6}\s*\S", min=1, max=1),
    "detectable_content:number_placeholders": lambda num_placeholders: require_pattern(
        r"\[.*?\]", min=num_placeholders
    ),
    "detectable_content:postscript": lambda postscript_marker: require_pattern(
        f"(?i){escape_pattern(postscript_marker)}"
    ),
    "detectable_format:constrained_response": lambda: require_pattern(r"My answer is (?:yes|no|maybe)\."),
    "detectable_format:json_format": lambda: {"json_schema": True},
    "detectable_format:multiple_sections": lambda section_spliter, num_sections: require_pattern(
        rf"{escape_pattern(section_spliter)}\s?\d+", min=num_sections
    ),
    "detectable_format:number_bullet_lists": lambda num_bullets: require_pattern(
        r"(?m)^\s*(?:\*[^*]|-).*$", min=num_bullets, max=num_bullets
    ),
    "detectable_format:number_highlighted_sections": lambda num_highlights: require_pattern(
        r"\*+[^\n*]*[^\s*][^\n*]*\*+", min=num_highlights
    ),
    "detectable_format:title": lambda: require_pattern(r"<<[^\n]+>>"),
    "keywords:existence": lambda keywords: build_limits(
        *({"pattern": f"(?i){escape_pattern(word)}"} for word in keywords)
    ),
    "keywords:forbidden_words": lambda forbidden_words: {"must_not_contain": forbidden_words},
    "keywords:frequency": lambda relation, keyword, frequency: require_pattern(
        f"(?i){escape_pattern(keyword)}", **build_bound(relation, frequency)
    ),
    "keywords:letter_frequency": lambda let_relation, letter, let_frequency: require_pattern(
        f"(?i){escape_pattern(letter)}", **build_bound(let_relation, let_frequency)
    ),
    "language:response_language": lambda language: {"language": language},
    "length_constraints:nth_paragraph_first_word": lambda first_word, num_paragraphs, nth_paragraph: build_limits(
        {"unit": "paragraphs", "min": num_paragraphs, "max": num_paragraphs},
        {"pattern": rf"""(?i)\A\s*(?:{_PARAGRAPH}){{{nth_paragraph - 1}}}["']?{escape_pattern(first_word)}\b"""},
    ),
    # IFEval separates these paragraphs with `***`.
    "length_constraints:number_paragraphs": lambda num_paragraphs: require_pattern(
        r"\S\s*\*\*\*\s*\S", min=num_paragraphs - 1, max=num_paragraphs - 1
    ),
    "length_constraints:number_sentences": lambda relation, num_sentences: build_limits(
        {"unit": "sentences", **build_bound(relation, num_sentences)}
    ),
    "length_constraints:number_words": lambda relation, num_words: build_limits(
        {"unit": "words", **build_bound(relation, num_words)}
    ),
    "punctuation:no_comma": lambda: require_pattern(",", max=0),
    "startend:end_checker": lambda end_phrase: require_pattern(rf'(?i){escape_pattern(end_phrase.strip())}"?\s*\z'),
    "startend:quotation": lambda: require_pattern(r'(?s)\A\s*".*"\s*\z'),
}


def build_instruction_cases(records):
    """Return one case for each instruction, with its output and IFEval's verdict as `published`."""
    return [
        {"capability": name, "output": record["output"], "published": verdict, "key": record["key"]}
        | CASE_BUILDERS[name](**arguments)
        for record in records
        for name, arguments, verdict in zip(
            record["instruction_id_list"], record["kwargs"], record["follow_instruction_list"], strict=True
        )
    ]
