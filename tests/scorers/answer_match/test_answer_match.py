import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evaltools as et
from benchmarks import agreement
from evaltools.scorers import get
from evaltools.scorers.batch import Batch

# Model-written pairs, by expected verdict and category: reference | answer.
PAIRS_BY_CATEGORY = {
    (True, "accents and scripts"): """
        Émile Zola | It was emile zola.
        Lodz | He was born in Łódź.
        Αθήνα | Η πρωτεύουσα είναι η ΑΘΗΝΑ.
        Москва | Он живёт в Москве.
        Лев Толстой | Толстой
        北京 | 中国的首都是北京。
        東京 | 日本の首都は東京です。
        서울 | 수도는 서울입니다.
        กรุงเทพ | เมืองหลวงคือกรุงเทพมหานคร
        محمد | اسمه مُحَمَّد
        नई दिल्ली | राजधानी नई दिल्ली है।
        DÃ¡in | Dáin Ironfoot
        👍 | I give it a 👍
    """,
    (True, "plurals, spelling and order"): """
        mitochondrion membranes | the mitochondrion membrane
        city | Two cities.
        box | boxes
        horse | horses
        shoe | shoes
        movie | movies
        colour | Its color.
        organisation | an organization
        Dostoevsky | It is by Dostoyevsky.
        Mississippi | the Missisippi
        Chamberlain, Wilt | Wilt Chamberlain holds it.
        University of Oxford | She went to Oxford University.
        salt and pepper | pepper and salt
        Spider-Man | The film is Spiderman.
        Spiderman | Spider-Man
        U.S. | It was made in the US.
        J.K. Rowling | It is by JK Rowling.
        B. R. Ambedkar | Bhimrao Ramji Ambedkar
        Hugh Johnson | It was Hugh Samuel Johnson.
        John F. Kennedy | John Kennedy won in 1960.
        copper (Cu) | It is made of copper.
        the Battle of Antietam | Battle of Antietam
    """,
    (True, "the same number"): """
        7 | There are seven.
        5 million | 5,000,000 people
        $5.00 | It costs 5 dollars.
        20% | twenty percent
        5 kg | It weighs 5kg.
        5 kg | 5.0kg
        season four | the fourth season
        23 September 1889 | On Sept. 23rd, 1889.
        March 1995 | March 18, 1995
        approximately 5 liters | You have 5 litres of it.
        30 days | 30
        1 August 1965 | They were banned in 1965.
        Henry VIII | King Henry VIII
    """,
    (True, "the distinctive part"): """
        Richard Nixon | Nixon
        Richard Nixon | It was Nixon.
        Martin Luther King Jr. | Martin Luther King
        Stanford University | Stanford
        Madison, Wisconsin | Madison
        General George Washington | The commander was George Washington.
    """,
    (True, "a negation of something else"): """
        Paris | No, Paris.
        Paris | Paris, not Lyon.
        Paris | It is not Lyon but Paris.
        Paris | Not only Paris has one.
        not refundable | Gift cards are not refundable.
        no | No, you cannot.
        yes | Yes you can.
        A | The answer is A.
        B | (B) the mitochondria
        The Who | It was recorded by The Who in 1971.
    """,
    (False, "another number"): """
        1972 | 1973
        1972 | 19720
        5 | 5 million
        5 million | 5
        5 million | 5 billion
        5 liters | 5 million liters
        2.45 billion years | 2.4 billion years
        3.10 | 3.1
        5 | -5
        5 | 5.5
        1 | The first thing to say is 2.
        30 days | 30 weeks
        30 days | days
        30 days | 30 or 60 days
        30 days | It takes 30 hours, not days.
        3 to 2 | 2 to 3
        $20 | €20
        20% | $20
        April 7, 2016 | April 8, 2016
        April 7, 2016 | May 2016
        April 7, 2016 | 2016-05-09
        April 7, 2016 | 7
        Henry VIII | Henry VII
        Henry VIII | Henry
        Louis XVIII | Louis XXVIII
        World War II | It began with World War I.
        type 1 diabetes | type 2 diabetes
        sixteenth | sixtieth
        AB12345678 | AB12345679
        1980s | 1980
        more than 5 | 5
        Jack Nicklaus (6) | Jack Nicklaus (5)
    """,
    (False, "another thing"): """
        Austria | Australia
        Iran | Iraq
        Niger | Nigeria
        Iceland | Ireland
        Slovakia | Slovenia
        sodium nitrate | sodium nitrite
        hypertension | hypotension
        microeconomics | macroeconomics
        legal | illegal
        employer | employee
        vitamin A | vitamin D
        vitamin C | vitamin
        Michael Jackson | Janet Jackson
        Michael Jackson | Michael
        John F. Kennedy | Robert F. Kennedy
        New York Yankees | the New York Mets
        acute myeloid leukemia | chronic myeloid leukemia
        South Carolina | Carolina
        South Carolina | North Carolina
        Stanford University | University
        sulfuric acid | acid
        Paris, France | Paris, Texas
        salt and pepper | pepper
        Refunds are available online | Refunds are available in stores.
        東京 | 京東
        かき | かぎ
        दिल | दाल
    """,
    (False, "a bare stop word"): """
        The Beatles | The
        Statue of Liberty | of
        Ludwig van Beethoven | van
        Paris | It is.
        A | It is a bird, so B.
        A | A bird cannot, so the answer is C.
        no | Yes, there is no doubt.
        no | No one knows.
        US | Tell us more.
        The Who | I wonder about the who and the why.
        May | It may be June.
    """,
    (False, "denied"): """
        Paris | It is not Paris.
        Paris | It isn't in Paris; it is in Lyon.
        Paris | Paris is not the capital.
        Paris | Lyon rather than Paris
        Émile Zola | It was not written by Emile Zola.
        Richard Nixon | not Nixon
        refund | There is no refund.
        refundable | It is non-refundable.
        not refundable | refundable
        refunds are available | Refunds are not available.
        30 days | It does not take 30 days.
        yes | Not yes.
        北京 | 首都不是北京。
        東京 | 東京ではありません。
        Berlin | Es ist nicht Berlin.
    """,
}


def get_pairs(category):
    return [tuple(line.strip().split(" | ")) for line in PAIRS_BY_CATEGORY[category].strip().splitlines()]


def get_verdicts(rows):
    cases = pl.DataFrame({"reference": [reference for reference, _ in rows]})
    results = pl.DataFrame({"output": [answer for _, answer in rows]})
    return get("answer_match").compute_scores(Batch(cases, results))["passed"].to_list()


@pytest.mark.parametrize("category", PAIRS_BY_CATEGORY, ids=str)
def test_labeled_pairs(category):
    assert [
        pair
        for pair, passed in zip(get_pairs(category), get_verdicts(get_pairs(category)), strict=True)
        if passed != category[0]
    ] == []


TEXT = st.text(min_size=1).filter(str.strip)


@settings(max_examples=30)
@given(
    st.lists(
        st.sampled_from([p for category in PAIRS_BY_CATEGORY for p in get_pairs(category)])
        | st.tuples(TEXT, st.text()),
        min_size=1,
        max_size=3,
    )
)
def test_single_call_equals_batch(rows):
    cases, results = [{"reference": reference} for reference, _ in rows], [{"output": output} for _, output in rows]
    batch = Batch(et.read_cases(cases), et.read_outputs(results))
    scores = get("answer_match").compute_scores(batch).select("value", "passed", "reason").rows()
    assert [et.Score(*score) for score in scores] == list(map(get("answer_match"), cases, results))


@given(TEXT)
def test_a_reference_matches_itself_and_never_an_empty_answer(text):
    assert get_verdicts([(text, text), (text, "")]) == [True, False]


@given(
    st.integers(-(10**12), 10**12),
    st.integers(-(10**12), 10**12),
    st.sampled_from(["{}", "{} days", "flight BA {} direct"]),
)
def test_numbers_must_be_equal(expected, other, form):
    rows = [(form.format(expected), f"It is {form.format(number)}.") for number in (expected, other, expected + 1)]
    assert get_verdicts(rows) == [True, expected == other, False]


def test_any_reference_passes_and_reason_lists_all():
    case = {"reference": ["Bombay", "Mumbai"]}
    assert get("answer_match")(case, {"output": "Mumbai"}).passed
    assert get("answer_match")(case, {"output": "Pune"}).reason == 'expected "Bombay" or "Mumbai"; found "Pune"'
    assert get("answer_match")(case, {"output": "Not Mumbai"}).reason.endswith('found it denied in "Not Mumbai"')


def test_citation_marker_is_not_matched():
    case = {"reference": "Paris", "expected_sources": ["paris"]}
    assert not get("answer_match")(case, {"output": "Lyon [paris]"}).passed


def test_long_reference_must_appear_verbatim():
    reference = "You can return any item within thirty days if you still have the receipt and the box"
    assert get_verdicts([(reference, f"Yes. {reference}!"), (reference, "return any item")]) == [True, False]


def test_very_long_output_is_searched_to_its_end():
    padding = "wilt the chalice " * 33_000
    rows = [("Chamberlain, Wilt", padding + "Wilt Chamberlain"), ("Chamberlain, Wilt", padding)]
    assert get_verdicts(rows) == [True, False]


def test_agrees_with_the_annotators_of_nq301(public_data):
    rows = agreement.evaluate_nq301(public_data)
    assert rows.height == 1490
    for part in (rows, rows.filter("held_out")):
        assert agreement.compute_agreement_metrics(part)["agreement"] >= 0.79
        assert agreement.compute_agreement_metrics(part)["false_positive"] <= 0.07
