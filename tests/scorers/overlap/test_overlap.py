"""Token F1, ROUGE, BLEU, chrF, METEOR and CIDEr against independent implementations."""

import math
import random
import re
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import sacrebleu
from hypothesis import example, given
from hypothesis import strategies as st
from nltk.translate.meteor_score import meteor_score
from rouge_score.rouge_scorer import RougeScorer

import evaltools as et
from evaltools.scorers import get
from evaltools.scorers.batch import Batch
from evaltools.scorers.overlap.cider import _argsort_hashes
from evaltools.scorers.rows import SingleRow

VARIANTS = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [])
WORDS = ["the ", "The ", "cat ", "cats ", "run ", "running ", "runs ", "was ", "a ", "30 "]
PUNCTUATION = [*".,-\n\t '(_&;!", "5", "b", "-\n", "&amp;", "&quot;", "&lt;", "<skipped>", "\x1c", "\r\n"]
FOREIGN = [*"é\u0301ßЖ退款が。’—€\u00a0\u3000\x85²٣😀\ufeff", "дней "]


def make_row_strategy(pieces):
    text = st.lists(pieces, max_size=25).map("".join)
    references = st.lists(text.filter(lambda text: text.split()), min_size=1, max_size=3)
    return st.lists(st.tuples(text, references), min_size=1, max_size=4)


PLAIN = make_row_strategy(st.sampled_from(WORDS))
ASCII = make_row_strategy(st.sampled_from(WORDS * 2 + PUNCTUATION) | st.characters(codec="ascii"))
# Unassigned code points are excluded: polars and `regex` can implement different Unicode versions.
ANY = make_row_strategy(
    st.sampled_from(WORDS + PUNCTUATION + FOREIGN) | st.characters(codec="utf-8", exclude_categories=["Cn"])
)


def make_table(rows, **columns):
    return [
        {"id": f"{n:05}", "output": output, "reference": references, **columns}
        for n, (output, references) in enumerate(rows)
    ]


def compute_scores(scorer, rows):
    frame = pl.DataFrame(make_table(rows))
    return scorer.prepare(frame).compute_scores(Batch(frame, frame))


def compute_values(scorer, rows):
    return compute_scores(scorer, rows)["value"].to_list()


def approximate(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


def split_ascii_words(text):
    return re.findall("[a-z0-9]+", text.lower())


@pytest.fixture(scope="module")
def realsumm(public_data):
    def read_summaries(name):
        lines = (public_data / "realsumm" / "abs" / name).read_text(encoding="utf-8").splitlines()
        return [line.replace("<t>", "").replace("</t>", "\n") for line in lines]

    systems = {
        "bart/out.txt": "bart/ref.txt",
        "t5/out_base.txt": "t5/ref.txt",
        "t5/out_11B.txt": "t5/ref.txt",
    }
    return [
        (output, [reference])
        for output_path, reference_path in systems.items()
        for output, reference in zip(read_summaries(output_path), read_summaries(reference_path), strict=True)
    ]


@given(PLAIN)
def test_token_f1_is_multiset_overlap_with_the_best_reference(rows):
    def compute_f1(output, reference):
        output_counts, reference_counts = Counter(split_ascii_words(output)), Counter(split_ascii_words(reference))
        return 2 * (output_counts & reference_counts).total() / (output_counts + reference_counts).total()

    expected = [max(compute_f1(output, text) for text in references) for output, references in rows]
    assert compute_values(get("token_f1"), rows) == approximate(expected)


def check_rouge(rows, stem):
    oracle = RougeScorer(VARIANTS, use_stemmer=stem)
    scores = [oracle.score_multi(references, output) for output, references in rows]
    frame = pl.DataFrame(make_table(rows))
    batch = Batch(frame, frame)
    for variant in VARIANTS:
        for measure in ("precision", "recall", "fmeasure"):
            actual = get("rouge", variant=variant, measure=measure, stem=stem).compute_scores(batch)["value"].to_list()
            assert actual == approximate([getattr(score[variant], measure) for score in scores])


@given(ASCII, st.booleans())
@example([("", ["?"])], True)
def test_rouge_equals_rouge_score_on_ascii(rows, stem):
    check_rouge(rows, stem)


@pytest.mark.parametrize("stem", [False, True])
def test_rouge_equals_rouge_score_on_real_summaries(realsumm, stem):
    rows = [row for row in realsumm if not re.search(r"[^\W\x00-\x7f]", row[0] + row[1][0])]
    assert len(rows) > 270
    check_rouge(rows, stem)


@pytest.mark.parametrize("name", [*VARIANTS, "rouge1_recall", "rougeL_stem", "rougeLsum_precision_stem"])
def test_rouge_name_round_trips(name):
    assert get(name).name == name


def test_default_scorers_load_no_reference_library():
    code = (
        "import sys, evaltools as et; et.score([{'reference': 'a b', 'output': 'a'}]).report;"
        "print([name for name in ('nltk', 'rouge_score', 'sacrebleu') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def check_sacrebleu(scorer, sentence, corpus, rows):
    scores = compute_scores(scorer, rows)
    assert scores["value"].to_list() == approximate([sentence.sentence_score(*row).score for row in rows])
    max_references = max(len(references) for _, references in rows)
    reference_streams = [
        [(references + [None] * max_references)[n] for _, references in rows] for n in range(max_references)
    ]
    pooled = scorer.aggregate_counts(
        scores["counts"].list.to_array(len(scores["counts"][0])).to_numpy().sum(0), len(rows)
    )
    assert pooled["corpus"] == approximate(corpus.corpus_score([output for output, _ in rows], reference_streams).score)
    assert pooled["corpus_signature"] == str(corpus.get_signature())


def check_bleu(rows, name):
    sentence = sacrebleu.BLEU(tokenize=name, effective_order=True)
    check_sacrebleu(get("bleu", tokenize=name), sentence, sacrebleu.BLEU(tokenize=name, force=True), rows)


@pytest.mark.parametrize("name", ["13a", "intl", "zh", "char", "none"])
@given(ANY)
@example([("a well-\n", ["a well"]), (".5 5. a-\nb &amp;lt; 1,000-2 x..", ["ab < . 5 1,000 - x ."])])
@example([("", ["<skipped>"])])
def test_bleu_equals_sacrebleu(name, rows):
    check_bleu(rows, name)


@given(ANY)
def test_chrf_equals_sacrebleu(rows):
    check_sacrebleu(get("chrf"), sacrebleu.CHRF(), sacrebleu.CHRF(), rows)


def test_bleu_and_chrf_equal_sacrebleu_on_real_summaries(realsumm):
    two_references = [(a, [*b, other]) for (a, b), (other, _) in zip(realsumm[100:200], realsumm[200:], strict=True)]
    for rows in (realsumm, two_references):
        check_bleu(rows, "13a")
        check_sacrebleu(get("chrf"), sacrebleu.CHRF(), sacrebleu.CHRF(), rows)


def test_report_has_corpus_scores():
    rows = [("the cat sat on a mat", ["the cat sat on the mat"]), ("it rains", ["it rains a lot here"])]
    report = et.score(make_table(rows), scorers=["bleu", "chrf"]).report["scorers"]
    for name, metric in {"bleu": sacrebleu.BLEU(), "chrf": sacrebleu.CHRF()}.items():
        score = metric.corpus_score([a for a, _ in rows], [[b[0] for _, b in rows]]).score
        assert report[name]["corpus"] == approximate(score)
        assert report[name]["corpus_signature"] == str(metric.get_signature())


@pytest.mark.parametrize("name", ["bleu", "chrf"])
def test_aggregate_counts_accepts_fractions(name):
    counts = compute_scores(get(name), [("the cat sat on it", ["the cat sat on it all day"])])["counts"][0]
    integer_score, fractional_score = (
        get(name).aggregate_counts(totals.to_list(), 1)["corpus"] for totals in (counts, counts / 2)
    )
    assert 0 < integer_score == approximate(fractional_score)


@given(st.integers(0, 9), st.integers(0, 12), st.lists(st.integers(0, 9), min_size=4, max_size=4))
def test_corpus_bleu_equals_sacrebleu_in_every_digit(output_length, reference_length, match_counts):
    ngram_counts = [max(output_length - order, 0) for order in range(4)]
    match_counts = list(map(min, match_counts, ngram_counts))
    expected = sacrebleu.BLEU.compute_bleu(match_counts, ngram_counts, output_length, reference_length, "exp").score
    totals = [output_length, reference_length, *match_counts, *ngram_counts, 1, 0, 0, 1, 1, 1]
    assert get("bleu").aggregate_counts(totals, 1)["corpus"] == min(expected, 100)


def test_perfect_bleu_is_exactly_100():
    assert compute_values(get("bleu"), [("a b c d e", ["a b c d e"])]) == [100]


UNSPACED = {
    "zh-Hans": ("您可以在三十天内申请退款。", "您可以在十天内申请退款。", "zh"),
    "ja": ("明日は雨が降るでしょう", "今日は雨が降るでしょう", "char"),
    "TH": ("คุณสามารถขอคืนเงินได้", "เขาสามารถขอคืนเงินได้", "char"),
}


@pytest.mark.parametrize("language", UNSPACED)
def test_unspaced_scripts_are_tokenized(language):
    reference, output, tokenizer = UNSPACED[language]
    case, result = {"reference": reference, "language": language}, {"output": output}
    for name in ["token_f1", *VARIANTS, "rougeL_stem", "meteor"]:
        assert 0.7 < get(name)(case, result).value < 1
    assert 60 < get("chrf")(case, result).value < 100
    expected = sacrebleu.sentence_bleu(output, [reference], tokenize=tokenizer).score
    assert 60 < get("bleu")(case, result).value == approximate(expected)


@pytest.mark.parametrize("language", [None, "en"])
@pytest.mark.parametrize("texts", UNSPACED.values())
def test_bleu_rejects_unspaced_references_without_tokenizer(texts, language):
    case = {"id": "q7", "reference": texts[0], "language": language}
    with pytest.raises(et.InputError, match="tokenize"):
        get("bleu")(case, {"output": texts[1]})
    with pytest.raises(et.InputError, match=r"q7.*tokenize"):
        et.score([case | {"output": texts[1]}], scorers=["bleu"])


def test_bleu_rejects_unspaced_output_only_with_shared_words():
    quoted = "The word 退款 means refund"
    scores = compute_scores(get("bleu"), [("答案是42", ["42"]), ("我不知道", ["Paris"]), (quoted, [quoted])])
    assert scores["value"].to_list() == [None, 0, 100]
    assert "tokenize" in scores["reason"][0]
    assert scores["counts"][0] is None


def test_tokenizer_is_per_case_and_in_signature():
    reference, output, _ = UNSPACED["zh-Hans"]
    rows = [
        {"reference": "a b c d", "output": "a b c d"},
        {"reference": reference, "output": output, "language": "zh"},
    ]
    scored = et.score(rows, scorers=["bleu"])
    expected = [100, sacrebleu.sentence_bleu(output, [reference], tokenize="zh").score]
    assert scored.scores["value"].to_list() == approximate(expected)
    assert "|tok:13a+zh|" in scored.report["scorers"]["bleu"]["corpus_signature"]
    assert get("bleu").get_used_columns(["reference", "language"]) == ["reference", "language"]


def test_mecab_is_used_or_reported_missing():
    rows = [(UNSPACED["ja"][1], [UNSPACED["ja"][0]])]
    if find_spec("MeCab"):
        check_bleu(rows, "ja-mecab")
    else:
        with pytest.raises(et.InputError, match=re.escape("sacrebleu[ja]")):
            compute_scores(get("bleu", tokenize="ja-mecab"), rows)


def check_meteor(rows):
    expected = [
        meteor_score(list(map(split_ascii_words, references)), split_ascii_words(output), wordnet=NO_SYNONYMS)
        for output, references in rows
    ]
    assert compute_values(get("meteor"), rows) == approximate(expected)


@given(ASCII | PLAIN)
def test_meteor_equals_nltk_without_synonyms(rows):
    check_meteor(rows)


def test_meteor_equals_nltk_on_real_summaries(realsumm):
    check_meteor([row for row in realsumm if (row[0] + row[1][0]).isascii()])
    assert "stages:exact+porter" in get("meteor").signature


def compute_cider_d(rows):
    """The definition in Vedantam, Zitnick and Parikh (2015), section 8."""

    def count_ngrams(text, n):
        tokens = split_ascii_words(text)
        return Counter(tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1))

    document_frequencies = Counter(
        ngram
        for _, texts in rows
        for n in range(1, 5)
        for ngram in {gram for t in texts for gram in count_ngrams(t, n)}
    )

    def compute_similarity(output, reference, n):
        output_weights, reference_weights = (
            {
                gram: count * math.log(len(rows) / max(1, document_frequencies[gram]))
                for gram, count in count_ngrams(text, n).items()
            }
            for text in (output, reference)
        )
        norms = math.hypot(*output_weights.values()) * math.hypot(*reference_weights.values())
        product = sum(min(output_weights.get(gram, 0), weight) * weight for gram, weight in reference_weights.items())
        length_difference = len(split_ascii_words(output)) - len(split_ascii_words(reference))
        return norms and product / norms * math.exp(-(length_difference**2) / 72)

    return [
        10 * sum(compute_similarity(output, text, n) for text in texts for n in range(1, 5)) / 4 / len(texts)
        for output, texts in rows
    ]


@given(PLAIN)
def test_cider_follows_its_definition(rows):
    rows = [*rows, ("dogs bark", ["dogs bark at the cat"])]
    assert compute_values(get("cider"), rows) == approximate(compute_cider_d(rows))


def make_random_rows(count):
    rng = random.Random(0)

    def make_text():
        return "".join(rng.choices(WORDS + list("bcdefgh\n"), k=rng.randint(1, 20))) + "z"

    return [(make_text(), [make_text() for _ in range(rng.randint(1, 3))]) for _ in range(count)]


@pytest.mark.parametrize("name", ["token_f1", *VARIANTS, "bleu", "chrf", "meteor", "cider"])
def test_values_are_independent_of_batch(name):
    rows = make_table(make_random_rows(1_100))
    scorer = get(name).prepare(et.read_cases(rows))
    scored = et.score(rows[::-1], scorers=[name])
    actual = scored.scores.sort("id")["value"].to_list()
    assert actual[::110] == [scorer(row, row).value for row in rows[::110]]
    assert scored.report["scorers"][name]["signature"] == scorer.signature


@pytest.mark.parametrize(
    "name",
    [
        "token_f1",
        *VARIANTS,
        "rouge2_recall",
        "rougeLsum_precision_stem",
        "bleu",
        "bleu(tokenize='char')",
        "chrf",
        "meteor",
        "cider(documents=['the cat', 'a run'])",
    ],
)
@given(rows=ANY)
def test_score_row_equals_score_batch(name, rows):
    scorer, frame = get(name), pl.DataFrame(make_table(rows))
    expected = scorer.compute_scores(Batch(frame, frame))["value"]
    for row, value in zip(make_table(rows), expected, strict=True):
        case, result = SingleRow(row, row).get_row_pair()
        if value is None:
            with pytest.raises(et.InputError, match="tokenize"):
                scorer.score_row(case, result)
        else:
            assert scorer.score_row(case, result).value == approximate(value)


def test_cider_signature_has_corpus_hash_and_round_trips(tmp_path):
    rows = make_table(make_random_rows(20))
    scored = et.score(rows, scorers=["cider", get("cider", threshold=1)])
    scored.save(tmp_path / "run")
    assert et.score(tmp_path / "run").report == scored.report
    assert all(spec.rebuild_scorer().signature == spec.signature for spec in scored.specs)
    subset_scored = et.score(rows[1:], scorers=[scored.specs[0].rebuild_scorer()])
    assert subset_scored.specs[0].signature != scored.specs[0].signature


def test_cider_with_documents_ignores_other_cases():
    rows = make_random_rows(20)
    scorer = get("cider", documents=[references for _, references in rows])
    assert compute_values(scorer, rows[:1]) == approximate(compute_cider_d(rows)[:1])
    assert scorer.signature == get("cider").prepare(et.read_cases(make_table(rows))).signature
    with pytest.raises(et.InputError, match="documents"):
        get("cider", documents=[])


@given(st.lists(st.integers(0, 40) | st.integers(0, 2**64 - 1), max_size=30))
def test_hashes_that_share_their_high_bits_are_sorted_stably(hashes):
    assert _argsort_hashes(np.array(hashes, np.uint64)).tolist() == sorted(range(len(hashes)), key=hashes.__getitem__)


def test_cider_requires_corpus():
    with pytest.raises(et.InputError, match="prepare"):
        get("cider")({"reference": "a cat"}, {"output": "a cat"})
    with pytest.raises(et.InputError, match="two cases"):
        et.score(make_table([("a cat", ["a cat"])] * 3), scorers=["cider"])


def test_citation_markers_are_stripped():
    rows = [
        ("Refunds take 5 days [billing]", ["Refunds take 5 days"]),
        ("No [sso].", ["It is not so [sso]."]),
    ]
    uncited_rows = [(re.sub(r" \[\w+\]", "", a), [re.sub(r" \[\w+\]", "", b[0])]) for a, b in rows]
    names = ["token_f1", *VARIANTS, "bleu", "chrf", "meteor", "cider"]
    cited = et.score(make_table(rows, expected_sources=["billing"]), scorers=names)
    assert cited.scores.equals(et.score(make_table(uncited_rows), scorers=names).scores)


def test_100_000_word_output_is_scored():
    lines = [" ".join(f"w{n}" for n in range(start, start + 20)) for start in range(0, 100_000, 20)]
    rows = [("\n".join(lines), ["\n".join(lines[::20])]), ("a b c d", ["a b c d"])]
    names = ["token_f1", *VARIANTS, "bleu", "chrf", "meteor", "cider"]
    scores = et.score(make_table(rows), scorers=names).scores
    assert scores["value"].count() == 2 * len(names)
    actual = dict(scores.filter(id="00000").select("scorer", "value").rows())
    for name in ("token_f1", "rouge1", "rougeL", "rougeLsum"):
        assert actual[name] == approximate(2 * 5_000 / 105_000)
    assert actual["meteor"] == approximate(5_000 / 14_500 * (1 - 0.5 * (250 / 5_000) ** 3))
