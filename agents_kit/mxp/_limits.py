"""What keeps a flood cheap: limits on rates and open requests, and a log that does not grow with them."""

import logging
import time
from collections import Counter, OrderedDict

from agents_kit._mxp.addresses import Address

_MOST_SENDERS = 4096
_MOST_OPEN = 256
_MOST_OPEN_PER_SENDER = 64
_LOG_INTERVAL = 60

logger = logging.getLogger("agents_kit.mxp")


class TokenBucket:
    """Allows `rate` a second, and up to `burst` at once."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._tokens, self._at = burst, time.monotonic()

    def take(self, amount: float = 1) -> bool:
        now = time.monotonic()
        self._tokens, self._at = min(self._burst, self._tokens + (now - self._at) * self._rate), now
        if amount > self._tokens:
            return False
        self._tokens -= amount
        return True


class RequestRates:
    """One for each sender, so that none starves the others, and one for all, since senders can be forged."""

    def __init__(self) -> None:
        self._all = TokenBucket(1000, burst=2000)
        self._senders: OrderedDict[Address, TokenBucket] = OrderedDict()

    def admit(self, sender: Address) -> bool:
        bucket = self._senders.pop(sender, None) or TokenBucket(100, burst=300)
        self._senders[sender] = bucket
        if len(self._senders) > _MOST_SENDERS:
            self._senders.popitem(last=False)
        return bucket.take() and self._all.take()


class Allowance:
    """How fast requests of one kind may come, and how many may be open."""

    def __init__(self) -> None:
        self.rates = RequestRates()
        self._open = 0
        self._open_by_sender: Counter[Address] = Counter()

    def take_place(self, sender: Address) -> bool:
        if self._open >= _MOST_OPEN or self._open_by_sender[sender] >= _MOST_OPEN_PER_SENDER:
            return False
        self._open += 1
        self._open_by_sender[sender] += 1
        return True

    def free_place(self, sender: Address) -> None:
        self._open -= 1
        self._open_by_sender[sender] -= 1
        if not self._open_by_sender[sender]:
            del self._open_by_sender[sender]


class QuietLog:
    """Logs a warning at most once a minute."""

    def __init__(self) -> None:
        self._allowed = TokenBucket(1 / _LOG_INTERVAL, burst=1)
        self._skipped = 0

    def warn(self, message: str, *arguments: object, traceback: bool = False) -> None:
        if not self._allowed.take():
            self._skipped += 1
            return
        skipped, self._skipped = self._skipped, 0
        note = f" ({skipped:,} more since the last such line.)" if skipped else ""
        logger.warning(message + note, *arguments, exc_info=traceback)
