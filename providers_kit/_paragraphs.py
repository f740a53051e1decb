"""The blank line between texts that a hosted call or a pause separates. Vendors write none."""


class Paragraphs:
    """Adds the newlines that a text lacks. The result is the same however the text is cut into pieces."""

    def __init__(self) -> None:
        self._ending = "\n\n"  # The last two characters. The first text needs no blank line before it.
        self._is_due = False

    def separate(self) -> None:
        """The next text starts a paragraph."""
        self._is_due = True

    def add(self, text: str) -> str:
        if self._is_due and (words := text.lstrip("\n")):
            self._is_due = False
            return self.add(text[: -len(words)]) + self.close() + self.add(words)
        self._ending = (self._ending + text[-2:])[-2:]
        return text

    def close(self) -> str:
        """The newlines that end the text so far with a blank line."""
        missing = "" if self._ending == "\n\n" else "\n" if self._ending.endswith("\n") else "\n\n"
        return self.add(missing)
