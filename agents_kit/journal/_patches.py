"""A text as its difference from an earlier one. What is new stays plain text."""

import re
from itertools import islice

Patch = tuple[str | tuple[int, int], ...]
"""In order: new text, and the start and end of stretches of the earlier text."""

_SHORTEST_COPY = 24
_LONGEST_WORD = 64
_MOST_PHRASES = 20_000
"""Bounds the time that a patch takes. What lies beyond is stored as it is."""
_INSIDE_WORD = re.compile(r"(?<=\w)\w")
_PHRASE = re.compile(r"[^.,\\]*+(?:\\.|[.,]|\Z)", re.DOTALL)
"""The texts are JSON, so a line ends in an escape. Copies are looked for only where a phrase starts."""


def patch_of(text: str, base: str) -> Patch:
    """A short patch, though not always the shortest."""
    if min(len(text), len(base)) < _SHORTEST_COPY:
        return (text,)
    patch: list[str | tuple[int, int]] = []
    done = at = 0
    if (same := _shared(text, 0, base, 0)) >= _SHORTEST_COPY:
        done = at = _whole_words(text, 0, same)[1]
        patch.append((0, done))
    starts = _phrase_starts(base, done)
    for _ in range(_MOST_PHRASES if starts else 0):
        if (start := starts.get(text[at : at + _SHORTEST_COPY])) is not None:
            before = _shared(text[done:at][::-1], 0, base[max(0, start - at + done) : start][::-1], 0)
            first, end = _whole_words(text, at - before, at + _shared(text, at, base, start))
            patch += [text[done:first], (start + first - at, start + end - at)]
            done, at = end, max(end, at + 1)
        elif (phrase := _PHRASE.match(text, at)) and phrase.end() < len(text):
            at = phrase.end()
        else:
            break
    return tuple(filter(None, [*patch, text[done:]]))


def _phrase_starts(text: str, first: int) -> dict[str, int]:
    """By the characters that follow. Of several alike the earliest counts, where the longest copy starts."""
    starts = [phrase.start() for phrase in islice(_PHRASE.finditer(text, first), _MOST_PHRASES)]
    return {text[at : at + _SHORTEST_COPY]: at for at in reversed(starts) if at + _SHORTEST_COPY <= len(text)}


def _whole_words(text: str, first: int, end: int) -> tuple[int, int]:
    """A stretch without the words that it cuts, so that a search of the store finds a word that is new."""
    starts = (at for at in range(first, end)[:_LONGEST_WORD] if not _INSIDE_WORD.match(text, at))
    first = next(starts, first)
    ends = (at for at in range(end, first, -1)[:_LONGEST_WORD] if not _INSIDE_WORD.match(text, at))
    return first, next(ends, end)


def _shared(text: str, at: int, base: str, start: int) -> int:
    """For how many characters two texts agree from these places on."""
    length, step = 0, 32
    while step:
        piece = text[at + length : at + length + step]
        if len(piece) == step and base.startswith(piece, start + length):
            length, step = length + step, step * 2
        else:
            step //= 2
    return length


def patched(patch: Patch, base: str | None) -> str | None:
    """`None` if the patch copies from a text that is not known."""
    if base is None and not all(isinstance(piece, str) for piece in patch):
        return None
    return "".join(it if isinstance(it, str) else (base or "")[it[0] : it[1]] for it in patch)


def size_of(patch: Patch) -> int:
    """About how many characters it takes to store."""
    return sum(len(piece) if isinstance(piece, str) else 16 for piece in patch)
