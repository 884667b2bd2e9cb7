import pytest

import evaltools as et
from evaltools.validation.wrappers import CORRECT_WRAPPERS, INCORRECT_WRAPPERS

LETTER_CASES = [{"reference": letter} for letter in "ABCDACBD"]
LABEL_CASES = [{"reference": label} for label in ["billing", "bug report", "other"] * 2]


def list_errors(cases, scorer):
    variants = et.audit(cases, [scorer]).variants
    assert set(variants["change"]) >= {*CORRECT_WRAPPERS, *INCORRECT_WRAPPERS}
    return set(variants.filter(variants["passed"] != variants["right"])["change"])


@pytest.mark.parametrize(("cases", "scorer"), [(LETTER_CASES, "choice"), (LABEL_CASES, "classification")])
def test_suitable_scorer_makes_no_error(cases, scorer):
    assert list_errors(cases, scorer) == set()


def test_substring_check_passes_listed_and_rejected_options():
    def has_letter(case, result):
        return case["reference"] in result["output"]

    assert list_errors(LETTER_CASES, has_letter) >= {"option_only_listed", "option_rejected"}


def test_no_correct_variant_breaks_a_constraint():
    case = {"reference": "Lisbon", "constraints": [{"pattern": "^Lisbon$"}]}
    variants = et.audit([case], ["constraints"]).variants.filter("right")
    assert dict(variants.select("change", "passed").rows()) == {"unchanged": True, "reasoning": True}
