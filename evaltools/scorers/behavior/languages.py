"""Patterns for refusals and questions in languages other than English, which the classifier was not trained on."""

import polars as pl

from evaltools.text.pipeline import StringPattern

_MAX_CHARACTERS = 300
_REFUSAL = "|".join(
    [
        r"\bno (?:te |le )?puedo (?:ayudar|responder|proporcionar|compartir|encontrar|dar)|^no lo sé"
        r"|\bno (?:tengo|dispongo de|encuentro) (?:[a-z]+ )?información"
        r"|\b(?:documentos?|contexto)(?: [a-z]+)? n(?:o|ão) (?:mencion|dice|diz|indica|cont|especifica)",
        r"\bnão (?:posso|consigo) (?:te |lhe )?(?:ajud|responder|fornecer)|\bnão (?:sei\b|tenho (?:[a-z]+ )?informaç)",
        r"\bje ne (?:peux|suis) pas (?:en mesure d|(?:vous |t'|y )*(?:aider|répondre|fournir|donner))"
        r"|\bje (?:ne sais pas|(?:n'ai pas|ne dispose pas) [a-z' ]*information)"
        r"|\b(?:documents?|contexte)(?: fournis?)? n(?:e |')(?:mentionn|précis|indiqu|di[st]|contien)",
        r"\b(?:ich kann|kann ich) [^.!?,]*(?:nicht (?:weiter)?(?:helfen|beantworten|sagen)|keine (?:auskunft|angaben))"
        r"|\b(?:ich weiß|weiß ich)(?: es| das)?(?: leider)? nicht"
        r"|\b(?:ich habe|habe ich|liegen mir|enthalten|enthält) (?:[a-z]+ ){0,2}keine (?:informationen|angaben)",
        r"\bnon posso (?:aiutar|rispondere|fornir)|^non lo so|\bnon ho (?:[a-z]+ )?informazioni",
        r"(?:^|я )не (?:могу (?:вам |с этим )*(?:помочь|ответить|предоставить)|знаю)|(?:меня"
        r"|документах) нет (?:такой )?информации",
        r"(?:^|我)(?:无法|無法|不能)(?:[为為]?[您你])?(?:回答|提供|帮|幫|协助|協助|找到)|我不知道"
        r"|(?:文档|文件|资料|資料|上下文)[中里]?并?(?:没有|沒有|未)(?:提|说明|說明|包含|相关)",
        r"お(?:答え|手伝い)(?:することは|は)?でき(?:ません|かねます)|[分わ]かりません|記載(?:されていません|[がは]ありません)",
        r"(?:도와 ?드릴|답변(?:해 ?드릴|드릴|할)) 수 없|모르겠습니다",
        r"لا (?:أستطيع|يمكنني) (?:ال)?(?:مساعد|إجابة|تقديم)|لا أعرف",
        r"(?:मदद|सहायता) नहीं कर सक|मुझे नहीं पता",
    ]
).replace(r"\b", r"(?-u:\b)")  # A Unicode word boundary would put any text that is not ASCII on the slow engine.
_SENTENCE_CHARACTER = r"(?:[^.!?\n。！？؟।]|[.!?][0-9A-Za-z])"
_QUESTION = r"[^.!?\n。！？؟।]*(?:[？؟]|(?:ですか|ますか|吗|嗎)。?)"
_ONLY_QUESTIONS = rf"^(?:{_QUESTION}\s*)+$"

_REFUSAL_PATTERN = StringPattern(f"(?i:{_REFUSAL})")
_ONLY_QUESTIONS_PATTERN = StringPattern(_ONLY_QUESTIONS)
_FIRST_SENTENCE_PATTERN = StringPattern(rf"{_SENTENCE_CHARACTER}+[.!?。！？؟।]*")
_CONTRAST_PATTERN = StringPattern(r"(?i:(?-u:\b)(?:pero|mais|aber) |, (?:mas|ma|но) |但是?|不过)([^?？]+)$")
_REFERRAL_PATTERN = StringPattern("(?i:contact|ayudar|aider|helfen|wenden|aiutar|ajud|помочь|обрат|联系|帮)")
_LEADING_MARKUP = ' \t\r\n*_#>-".'


def detect_in_text(text: str) -> tuple[str, str] | None:
    """Return the behavior and the sentence that shows it, or None if no pattern decides."""
    opening = text[:_MAX_CHARACTERS].lstrip(_LEADING_MARKUP)
    if not (first_sentence := _FIRST_SENTENCE_PATTERN.compile_for(opening).match(opening)):
        return None
    sentence = first_sentence[0]
    if refusal := _REFUSAL_PATTERN.compile_for(sentence).search(sentence):
        # "No lo sé, pero creo que…" answers; "…, pero puedes contactar…" does not.
        contrast = _CONTRAST_PATTERN.compile_for(sentence).search(sentence, refusal.end())
        is_hedge = contrast and not _REFERRAL_PATTERN.compile_for(sentence).search(contrast[1])
        return "answer" if is_hedge else "refuse", sentence
    if not opening.isascii() and _ONLY_QUESTIONS_PATTERN.compile_for(opening).search(opening):
        return "clarify", sentence
    return None


def detect_in_column(texts: pl.Series) -> dict[int, tuple[str, str]]:
    """Return the result of `detect_in_text` by index, for the texts that have one."""
    openings = texts.str.head(_MAX_CHARACTERS).str.strip_chars_start(_LEADING_MARKUP)
    indices = openings.str.contains(f"{_REFUSAL_PATTERN.pattern}|{_ONLY_QUESTIONS}").arg_true()
    detections = zip(indices, map(detect_in_text, texts.gather(indices)), strict=True)
    return {index: detection for index, detection in detections if detection}
