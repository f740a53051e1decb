"""Text that is safe to store and send."""


def well_formed(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot encode, and join the halves of split pairs."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def first_line(cause: object) -> str:
    """As much of an outside error as a one-line message can quote."""
    return str(cause).strip().partition("\n")[0][:300]
