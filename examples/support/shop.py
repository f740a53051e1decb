"""What stands in for your own systems: accounts, tenants' settings and a database of orders."""

import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager
from dataclasses import dataclass


@dataclass(frozen=True)
class Account:
    tenant: str
    user: str
    is_staff: bool = False


ACCOUNTS = {
    "ann": Account("acme", "ann"),
    "bob": Account("acme", "bob"),
    "acme-staff": Account("acme", "staff", is_staff=True),
    "zenith-staff": Account("zenith", "staff", is_staff=True),
}
"""By bearer token. These are known to all, so the example belongs on your own machine."""
TENANTS = {"acme": "Sign as the Acme team.", "zenith": "Answer in French."}

_SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, tenant TEXT, user TEXT, cents INTEGER);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id INTEGER UNIQUE, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES (1009, 'acme', 'ann', 12000), (1010, 'acme', 'bob', 900);
"""
_REFUND = """
INSERT OR IGNORE INTO refunds SELECT :key, id, :cents FROM orders
WHERE id = :order AND tenant = :tenant AND user = :user AND cents >= :cents
"""


@dataclass(frozen=True)
class Orders:
    """One customer's orders. A tool that has only this cannot reach another's."""

    database: sqlite3.Connection
    tenant: str
    user: str | None

    def cents_by_id(self) -> dict[int, int]:
        query = "SELECT id, cents FROM orders WHERE tenant = ? AND user = ?"
        return dict(self.database.execute(query, (self.tenant, self.user)).fetchall())

    def refund(self, order: int, cents: int, key: str) -> bool:
        """Whether the refund with this key is made, now or before.

        An order gets only one, or a large refund could escape its approval in small parts.
        """
        values = {"key": key, "order": order, "cents": cents, "tenant": self.tenant, "user": self.user}
        with self.database:
            self.database.execute(_REFUND, values)
        return bool(self.database.execute("SELECT 1 FROM refunds WHERE key = ?", (key,)).fetchall())


@contextmanager
def open_orders(tenant: str, user: str | None) -> Generator[Orders, None, None]:
    with closing(sqlite3.connect("orders.sqlite3", check_same_thread=False)) as database:
        database.executescript(_SCHEMA)
        yield Orders(database, tenant, user)
