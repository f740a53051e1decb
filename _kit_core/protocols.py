"""Whether an object can serve as a backend, with the same answer on every version of Python."""

from typing_extensions import get_protocol_members, is_protocol


def implements(value: object, kind: type) -> bool:
    """Like `isinstance`, which since Python 3.12 misses a protocol's members that `__getattr__` forwards."""
    if isinstance(value, kind):
        return True
    return is_protocol(kind) and all(hasattr(value, name) for name in get_protocol_members(kind))
