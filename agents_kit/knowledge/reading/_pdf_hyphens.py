"""Words that a line end broke. The rest of the document tells whether the hyphen is the word's own."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from agents_kit.knowledge.reading._document import Block

LINE_END_HYPHEN = "\x02"  # PDFium's mark for it.
_BROKEN_WORD = re.compile(rf"(?<![\w{LINE_END_HYPHEN}-])[\w-]*+{LINE_END_HYPHEN}[\w{LINE_END_HYPHEN}-]*")
_BREAK = re.compile(rf"(?<![^\W\d])([^\W\d]++){LINE_END_HYPHEN}(\w+)")
_PUNCTUATION = ".,;:!?()[]{}\"'“”‘’„«»"
_WORDS_PER_BREAK = 400  # A program that divides words does so more often.
# English words that have a hyphen after or before them, and syllables that have none.
_HEADS = re.compile("self|well|third|half|cross|full|high|low|long|short")
_TAILS = re.compile("based|related|specific|free|term|party|known|year")
_PREFIXES = re.compile("over|under|with|inter|some|there|where|every|through|other|after|further|more")
_ENDINGS = re.compile(
    r"\w?(?:ed|en|er|est|ing|ly|ened|ening|[ae]n[ct]e?|[ai]?[bt]il\w+|[ai]ble|[ai]?[st]ion\w*|i[sz]\w+|it[yi]\w*"
    r"|al\w*|ment|ness|less|ship|ful\w*|a?[st]ive\w*|ic\w*|at\w+|work|ware|light|line|load|point|time|ward)s?"
)
_CONJUNCTIONS = frozenset({"and", "or", "und", "oder", "bzw"})  # As in "pre- and post-war".


def with_whole_words(blocks: Sequence[Block]) -> tuple[Block, ...]:
    if not any(LINE_END_HYPHEN in block.text for block in blocks):
        return tuple(blocks)
    mended = _Vocabulary(blocks).mended
    return tuple(
        block.model_copy(update={"text": _BROKEN_WORD.sub(mended, block.text)})
        if LINE_END_HYPHEN in block.text
        else block
        for block in blocks
    )


class _Vocabulary:
    def __init__(self, blocks: Sequence[Block]) -> None:
        counts = Counter(word for block in blocks for word in block.text.lower().split())
        self._words = {word.strip(_PUNCTUATION) for word in counts}
        breaks = [parts for word in counts if LINE_END_HYPHEN in word for parts in _BREAK.findall(word)]
        self._divides_words = len(breaks) * _WORDS_PER_BREAK > counts.total() or any(
            head + tail in self._words and f"{head}-{tail}" not in self._words for head, tail in breaks
        )

    def mended(self, broken: re.Match[str]) -> str:
        parts = broken[0].split(LINE_END_HYPHEN)
        return parts[0] + "".join(self._joint(head, tail) + tail for head, tail in pairwise(parts))

    def _joint(self, head: str, tail: str) -> str:
        is_syllable = head.isalpha() and tail.isalpha() and len(head) > 1 and tail.islower() != head.isupper()
        head, tail = head.lower(), tail.lower()
        if f"{head}-{tail}" in self._words:
            return "-"
        if head.rpartition("-")[2] + tail.partition("-")[0] in self._words and not tail[:1].isdigit():
            return ""
        if tail in _CONJUNCTIONS and (tail != "or" or not self._divides_words):
            return "- "
        return "" if is_syllable and not self._is_compound(head, tail) else "-"

    def _is_compound(self, head: str, tail: str) -> bool:
        if _TAILS.fullmatch(tail):
            return True
        if _ENDINGS.fullmatch(tail) and tail not in self._words:
            return False
        if not self._divides_words or _HEADS.fullmatch(head):
            return True
        return min(len(head), len(tail)) > 3 and head in self._words and not _PREFIXES.fullmatch(head)
