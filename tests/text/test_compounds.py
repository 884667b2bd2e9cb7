import pytest

import evaltools as et

CONTRASTIVE_WORDS = ["re-sign", "Re-signed", "re-cover", "re-lease", "re-sent", "co-op", "un-ionized"]
EQUIVALENT_WORDS = ["e-mail", "re-enter", "re-run", "co-operate", "non-profit", "pre-sort"]


@pytest.mark.parametrize(("name", "column"), [("contains", "must_contain"), ("answer_match", "reference")])
@pytest.mark.parametrize("hyphenated", CONTRASTIVE_WORDS + EQUIVALENT_WORDS)
@pytest.mark.parametrize("template", ["The word is {}.", "{}"])
def test_hyphen_is_optional_unless_it_distinguishes_two_words(name, column, hyphenated, template):
    closed = hyphenated.replace("-", "")
    pairs = [(closed, hyphenated), (hyphenated, closed), (hyphenated, hyphenated)]
    rows = [{column: expected, "output": template.format(actual)} for expected, actual in pairs]
    is_equivalent = hyphenated in EQUIVALENT_WORDS
    assert et.score(rows, scorers=[name]).scores["passed"].to_list() == [is_equivalent, is_equivalent, True]
