"""Splitting and joining a command as the user of this system would type it."""

import shlex
import sys


def split_words(text: str, *, single_quotes: bool = False) -> list[str]:
    """Raises `ValueError` for an open quote.

    On Windows a backslash is an ordinary part of a path, and so is `'` unless `single_quotes` is set.
    """
    if sys.platform != "win32":
        return shlex.split(text)
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    words.quotes = "'\"" if single_quotes else '"'
    return list(words)


def join_words(*words: str) -> str:
    if sys.platform != "win32":
        return shlex.join(words)
    # Within double quotes, backslashes at the end would escape the closing one.
    return " ".join(word if _is_plain(word) else '"' + word.removesuffix("\\") + '"' for word in words)


def _is_plain(word: str) -> bool:
    return bool(word) and all(sign.isalnum() or sign in "_-./:\\" for sign in word)
