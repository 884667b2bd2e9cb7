from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
import sympy

import evaltools as et
from evaltools.scorers.math import equivalence
from evaltools.scorers.math.estimation import are_certainly_different


def score_math(reference, output, **params):
    return et.scorers.get("math", **params)({"reference": reference}, {"output": output})


@pytest.mark.parametrize(
    ("reference", "output", "passed"),
    [
        (r"\frac12", "1/2", True),
        (r"2\frac12", "2.5", True),
        (r"\frac13", "0.333333", True),
        (r"\frac13", "0.33", False),
        ("0.25", r"\boxed{25\%}", True),
        ("1000", "The answer is $1,000.", True),
        ("-3", "Answer: −3", True),
        ("3", "Answer: -3", False),
        ("3", "The answer is three.", True),
        ("42", "There are **42** apples in total.", True),
        ("5", r"\boxed{5\text{ cm}}", True),
        ("5", "The answer is 5 m", True),
        (r"90^\circ", "The answer is 90 degrees", True),
        ("12", "The answer is 12 (since 3*4 = 12).", True),
        ("5", "Final Answer: The final answer is $5$. I hope it is correct.", True),
        (r"Halve it to get $\boxed{4}$.", "4", True),
        (r"\text{east}", r"\boxed{\text{East}}", True),
        (r"3\sqrt{2}", "The answer is 3√2.", True),
        (r"3\sqrt2", r"7\sqrt2", False),
        ("2t", r"\boxed{2}", False),
        ("3", "The answer is 3 or 4", False),
        ("3", "Answer: $3$ + $4$", False),
        ("4", r"Answer: 4 + \frac{", False),
        ("5", "The answer is not 5", False),
        ("5", "The answer is more than 5", False),
        ("1", r"\boxed{all real numbers except 1}", False),
        ("5", "", False),
    ],
)
def test_verdicts_that_need_no_sympy(monkeypatch, reference, output, passed):
    monkeypatch.setattr(equivalence, "compare_in_worker", None)
    assert score_math(reference, output).passed is passed


@pytest.mark.parametrize(
    ("reference", "output", "passed"),
    [
        (r"3\sqrt2", "The answer is 3*sqrt(2)", True),
        (r"\frac{\pi}{2}", "The answer is pi/2", True),
        (r"33\sqrt{30}", r"30\sqrt{36.3}", True),
        ("x^2-1", "(x - 1)(x + 1)", True),
        ("x^2+1", "1 + x²", True),
        ("y=2x+1", r"\boxed{y = 1 + 2x}", True),
        ("5", "Answer: x = 5", True),
        ("1,2", r"\boxed{2, 1}", True),
        ("(1,2)", r"\boxed{(2,1)}", False),
        ("[0,1)", r"\boxed{[0,1]}", False),
        (r"(-\infty,2]", r"\boxed{x \le 2}", True),
        (r"\begin{pmatrix}1\\2\end{pmatrix}", r"\boxed{\begin{pmatrix} 2 \\ 1 \end{pmatrix}}", False),
        ("10^{-7}", r"\boxed{0.0000002}", False),
        ("5", r"\boxed{5\text{ million}}", False),
    ],
)
def test_symbolic_verdicts(reference, output, passed):
    assert score_math(reference, output).passed is passed


def test_tolerance_applies_to_constants():
    assert score_math(r"\sqrt{2}", "1.41", tolerance=0.01).passed
    assert not score_math(r"\sqrt{2}", "1.39", tolerance=0.01).passed


def test_timeout_on_another_thread_leaves_one_row_unscored():
    rows = [{"reference": "2", "output": output} for output in (r"\boxed{9^{9^{9^9}}}", "2")]
    with ThreadPoolExecutor(1) as pool:
        scored = pool.submit(et.score, rows, scorers="math(timeout=0.3)").result()
    assert scored.verdicts["outcome"].to_list() == ["unscored", "pass"]
    assert "exceeded the timeout of 0.3 s" in scored.scores["reason"][0]


def test_estimation_never_separates_forms_that_sympy_derives():
    rng, (x, y) = Random(0), sympy.symbols("x y")
    atoms = [x, y, sympy.pi, sympy.I, sympy.sqrt(2), sympy.sqrt(x), *map(sympy.Integer, (-3, 2, 5))]
    separated_count = 0
    for _ in range(60):
        a, b, c, d = rng.sample(atoms, 4)
        expression = (a + b) ** rng.randint(1, 3) * c / (d + 7)
        forms = (expression, sympy.expand(expression), expression + 1)
        original, expanded, changed = (equivalence.canonicalize_expression(sympy.latex(form)) for form in forms)
        assert not are_certainly_different(original, expanded, 0), (original, expanded)
        separated_count += are_certainly_different(original, changed, 0)
    assert separated_count >= 30
