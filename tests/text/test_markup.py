import html
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaltools.text.markup import convert_to_plain_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("## Plan\n\n3. **a** _b_ ***c***\n7. [d](https://e.example/(f)) ![g](h)", "Plan\n\n3. a b c\n7. d g"),
        ("é **ü** `ß`\n> quoted", "é ü ß\nquoted"),
        ("<answer>\n**36**\n</answer>", "<answer>\n36\n</answer>"),
        ("```html\n<b>*x*</b> \\alpha &amp;\n```", "<b>*x*</b> \\alpha &amp;"),
        ('a<br>b <a href="x">c</a> m<sup>2</sup> 4<sup>th</sup> R&amp;D<!-- e -->', "a\nb c m^2 4th R&D"),
        (r"$2\frac12\,\text{m}$, \(\frac{a+b}{\sqrt{2}} \le 90^\circ\)", "2 1/2 m, (a+b)/(√2) ≤ 90°"),
        (r"\boxed{\textbf{(C)}} 50\% \$12{,}500 $H_2O$", "(C) 50% $12,500 H2O"),
        (r'{"a": "x\ny \u00e9 \ud83d\ude00 \ud83d"}', '{"a": "x\ny é 😀 ?"}'),
        (r'{"a": "\frac{1}{2}"}', '{"a": "1/2"}'),
        ("pass\u200bword \u2066x\u2069", "password x"),
    ],
)
def test_markup_is_removed(text, expected):
    assert convert_to_plain_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("2*3*4", "2**3**2", "a*b*c", "3 * 4 * 5", "snake_case_name", "$5 or $10", "$5-$10", "$HOME/$USER", "> 5"),
        *(
            "List<String>",
            "a<b and c>d",
            "a=1&copy=2",
            "handlers[0](event)",
            r"C:\Users\new",
            "42.",
            "A) 4\nB) 6",
            "#1",
        ),
    ],
)
def test_text_that_resembles_markup_is_unchanged(text):
    assert convert_to_plain_text(text) == text


@given(st.lists(st.text("abé東'\"", min_size=1), min_size=1, max_size=4).map(" ".join))
def test_encoders_are_inverted(text):
    assert convert_to_plain_text(html.escape(text)) == text
    assert convert_to_plain_text(json.dumps({"k": text})) == f'{{"k": "{text}"}}'
