"""A text as its difference from an earlier one. What is new stays plain text, so that it can be audited."""

import re

Patch = tuple[str | tuple[int, int], ...]
"""In order: new text, and the start and end of stretches of the earlier text."""

_SHORTEST_COPY = 24
_PHRASE = re.compile(r"[^.,\\]*+(?:\\.|[.,]|\Z)", re.DOTALL)
"""The texts are JSON, so a line ends in an escape. Copies are looked for only where a phrase starts."""


def patch_of(text: str, base: str) -> Patch:
    """A short patch, though not always the shortest, in time that is linear in both texts."""
    if min(len(text), len(base)) < _SHORTEST_COPY:
        return (text,)
    starts = {base[it.start() : it.start() + _SHORTEST_COPY]: it.start() for it in _phrases_last_first(base)}
    patch: list[str | tuple[int, int]] = []
    done = at = 0
    while at < len(text):
        if (start := starts.get(text[at : at + _SHORTEST_COPY])) is None:
            phrase = _PHRASE.match(text, at)
            at = phrase.end() if phrase else len(text)
            continue
        before = _shared(text[done:at][::-1], 0, base[max(0, start - at + done) : start][::-1], 0)
        length = _shared(text, at, base, start)
        patch += [text[done : at - before], (start - before, start + length)]
        done = at = at + length
    return tuple(filter(None, [*patch, text[done:]]))


def _phrases_last_first(text: str) -> list[re.Match[str]]:
    """Of several that are alike, the first is to be found, since the longest copy can start there."""
    return list(_PHRASE.finditer(text))[::-1]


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
