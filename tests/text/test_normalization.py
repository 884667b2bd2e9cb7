import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaltools.text.normalization import normalize_column, normalize_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("low was -8, -$5, (−3.5) .5 10-30", "low was -8 $ -5 -3.5 0.5 10 30"),
        ("two hundred and five, one and two, one two", "205 1 and 2 1 2"),
        ("between one hundred and two hundred", "between 100 and 200"),
        ("three point one four; someone; no one", "3.14 someone no one"),
        ("1,000 1,2,3 1,00,000 0,125 1.2.3", "1000 1 2 3 100000 0.125 1.2.3"),
        ("1\u202f000\u202f000 Acme™ 2½", "1000000 acme 2 1/2"),
        ("“Can’t”—ＦＵＬＬ width", "cant full width"),
        ("30天退款。", "30 天 退 款"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("\x06a, one\x06two 1.5\x06", "a 1 2 1.5"),
        ("a\x00b\x01c\x06 one", "a b c 1"),
    ],
)
def test_known_forms(text, expected):
    assert normalize_text(text) == normalize_column(pl.Series([text]))[0] == expected


def spell_integer(n):
    small = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
    small += ["thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"]
    tens = ["", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
    for size, word in ((10**9, "billion"), (10**6, "million"), (1000, "thousand"), (100, "hundred")):
        if n >= size:
            remainder = n % size
            return f"{spell_integer(n // size)} {word}" + (
                f" {'and ' * (remainder < 100)}{spell_integer(remainder)}" if remainder else ""
            )
    return small[n] if n < 20 else tens[n // 10] + (f"-{small[n % 10]}" if n % 10 else "")


@given(st.lists(st.integers(0, 10**10) | st.integers(0, 2000), min_size=1, max_size=30))
def test_numbers_in_words_and_with_separators_equal_their_digits(numbers):
    for format_number in (spell_integer, "{:,}".format):
        assert normalize_column(pl.Series([f"x {format_number(n)} y" for n in numbers])).to_list() == [
            f"x {n} y" for n in numbers
        ]


@given(st.lists(st.text() | st.text("0123456789 .,-$one"), min_size=1, max_size=8))
def test_tokens_are_single_spaced(texts):
    assert all(text == " ".join(text.split()) for text in normalize_column(pl.Series(texts, dtype=pl.String)))
