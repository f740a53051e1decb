"""The output of a shell command, kept within bounds and shown only after redaction."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from agents_kit.tools._builtin import MAX_CHARACTERS, fitting, with_notes
from agents_kit.tools.coding._text import split_lines

KEPT_BYTES = 4 * 2**20
_MARGIN = 2**15
"""Longer than any secret. Text this close to where the start was dropped may hold the rest of one."""
_COLOUR = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]")
_TOKEN_CHARACTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.+/=~"


@dataclass(frozen=True)
class Snapshot:
    """The redacted lines so far. `first` and `end` count from the command's first line, from 0."""

    lines: list[str]
    first: int
    last_is_whole: bool

    @property
    def end(self) -> int:
        return self.first + len(self.lines)

    def tail(self, since: int, shell_id: str) -> tuple[str, bool]:
        """The end of the lines from `since` on, and whether anything was left out."""
        unread = self.lines[max(since - self.first, 0) :]
        shown = fitting(reversed(unread))
        text, start = "\n".join(reversed(shown)), self.end - len(shown)
        if len(text) > MAX_CHARACTERS:
            note = "Only the end of a very long line is shown. For the rest, send the output to a file."
        elif start > since:
            rest = f'bash_output(id="{shell_id}", offset={max(since, self.first) + 1})'
            note = f"Lines {start + 1}-{self.end} of {self.end}. For earlier ones, call {rest}."
        else:
            return text, False
        return f"[{note}]\n{text[-MAX_CHARACTERS:]}", True

    def page(self, start: int) -> str:
        lost = f"Lines before {self.first + 1} were not kept." if start < self.first else ""
        start = max(start, self.first)
        shown = fitting(self.lines[start - self.first :])
        text, end = "\n".join(shown), start + len(shown)
        cut = f"Line {end} is cut. For the rest, send the output to a file." * (len(text) > MAX_CHARACTERS)
        more = f"Lines {start + 1}-{end} of {self.end}. Continue with offset={end + 1}." * (end < self.end)
        return with_notes(text[:MAX_CHARACTERS], lost, cut, more)


class Output:
    """Raw bytes, so that a secret which arrives in two pieces is whole by the time it is redacted."""

    def __init__(self) -> None:
        self.size = 0
        self._kept = bytearray()
        self._line_breaks = 0

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        self._line_breaks += chunk.count(b"\n")
        self._kept += chunk
        del self._kept[:-KEPT_BYTES]

    def freeze(
        self, redact: Callable[[str], str], *, finished: bool, last: int = KEPT_BYTES
    ) -> Callable[[], Snapshot]:
        """Copy the `last` bytes now. The function that makes them a snapshot may run in any thread."""
        data, size, line_breaks = self._kept[-last:], self.size, self._line_breaks

        def snapshot() -> Snapshot:
            text = redact(_COLOUR.sub("", data.decode(errors="replace")))
            if len(data) < size:
                text = text[text.find("\n", _MARGIN, 2 * _MARGIN) + 1 or _MARGIN :]
            if not finished:
                text = _without_unfinished_token(text)
            return Snapshot(split_lines(text), line_breaks - text.count("\n"), text[-1:] in ("", "\n"))

        return snapshot


def _without_unfinished_token(text: str) -> str:
    """The start of a secret cannot be recognised, so hold back whatever might be one."""
    settled = text.rstrip(_TOKEN_CHARACTERS)
    token = text[len(settled) :]
    return text if len(token) < 8 or (len(token) < 16 and token.rstrip(".").isalpha()) else settled
