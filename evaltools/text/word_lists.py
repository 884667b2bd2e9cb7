"""English stop words and negation words. Each list is part of its users' results: a change needs a new version."""

STOP_WORDS = frozenset(
    "the an of in on at to by for from with as and or is are was were be been it its that this he she they "  # noqa: SIM905
    "his her their s about around approximately roughly circa answer mr mrs dr sir".split()
)
"""Normalized tokens that `answer_match` ignores in a short answer."""

NEGATION_WORDS = frozenset(
    "no not never neither nor none nobody nothing without cannot cant wont isnt arent wasnt werent dont doesnt "  # noqa: SIM905
    "didnt hasnt havent couldnt shouldnt wouldnt mustnt".split()
)
"""Normalized tokens (no apostrophes) that negate a statement."""

NON_CONTENT_WORDS = (
    STOP_WORDS | NEGATION_WORDS | {"a", "i", "you", "your", "we", "our", "can", "will", "has", "have", "do", "does"}
)
"""Normalized tokens that `semantic` does not count as content words."""

KEYWORD_STOP_WORDS = NON_CONTENT_WORDS | frozenset(
    "what when where which who why how my me us am if so any there did could would should get "  # noqa: SIM905
    "just much many them off other than into please hi hello thanks all out up one t ll re ve m d".split()
)
"""Tokens that never label a cluster."""

NORMALIZED_NEGATION_PATTERN = (
    "not|no|non|never|neither|nor|cannot|(?:is|was|are|were|do|does|did|ca|wo|could|would|should)nt"
    "|rather than|instead of|other than|except|nicht|keine?|pas|nao|не|不 是|不 在|并 非"
)
"""Ungrouped alternatives that negate the phrase after them in normalized text, in several languages."""

OBLIGATION_PATTERN = r"must|needs?|needed|requires?|required|(?:has|have|had) to|minimum"
"""Ungrouped alternatives that introduce a condition: "You must be 18 or over"."""

REQUIREMENT_PATTERN = f"{OBLIGATION_PATTERN}|should|can|may|maximum"
"""Ungrouped alternatives after which an inclusive bound is the answer itself: "She needs at least 18 boxes"."""

DOUBT_PATTERN = r"whether (?:it|this|that|the \w+)(?: is| was|'s| s)"
"""Precedes a value that the text does not assert, in normalized text too: "I cannot tell whether it is 42"."""

RAW_NEGATION_PATTERN = r"(?i)\b(?:no|not|never|cannot|none|nothing|nobody|neither|without)\b|n['’]t\b"
"""A negation in text that has not been normalized."""
