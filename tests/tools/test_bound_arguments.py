"""What a partial binds is hidden from the model, and fixed."""

import functools
import inspect
import threading
from dataclasses import make_dataclass
from functools import partial, partialmethod, update_wrapper

import pytest

from agents_kit import Allow, InvalidConfigError, open_agent, tool
from providers_kit.testing import ScriptedModel, call
from tests.tools.calling import results_of

SECRET = "hunter2"
BOUND = {"tenant": "acme", "password": SECRET}


def orders(tenant: str, password: str, status: str = "open") -> str:
    """List orders.

    Args:
        tenant: Whose orders.
        password: Their key.
        status: Which ones.

    Example:
        >>> orders(tenant="acme", password="hunter2")
    """
    return f"{tenant} {password == SECRET} {status}"


def free_form(tenant: str, password: str, status: str = "open") -> str:
    """List orders.

    Inputs:
    - `tenant`: Whose orders,
      by their password.
    - password (str) - Their key.
    """
    return orders(tenant, password, status)


def only_bound_are_documented(tenant, password, status: str = "open"):
    """List orders.

    :param tenant: Whose orders.
    :param password: Their key.
    """
    return orders(tenant, password, status)


async def by_position(tenant: str, password: str, status: str = "open", /) -> str:
    """List orders."""
    return orders(tenant, password, status)


def through_keywords(status: str = "open", **settings) -> str:
    """List orders."""
    return orders(status=status, **settings)


def passing_on(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def stating_its_signature(function):
    wrapper = passing_on(function)
    wrapper.__signature__ = inspect.signature(function)
    return wrapper


class Shop:
    def orders(self, tenant: str, password: str, status: str = "open") -> str:
        """List orders."""
        return orders(tenant, password, status)

    __call__ = orders
    declared = tool(orders)
    by_keyword = partialmethod(orders, **BOUND)
    by_position = partialmethod(orders, "acme", SECRET)
    of_a_tool = partialmethod(declared, **BOUND)
    of_a_partial = partialmethod(partial(orders, password=SECRET), "acme")
    as_a_tool = tool(partialmethod(orders, **BOUND))


class Acme:
    __call__ = partialmethod(Shop.orders, **BOUND)


SPELLINGS = {
    "keywords": partial(orders, **BOUND),
    "positions": partial(orders, "acme", SECRET),
    "both": partial(orders, "acme", password=SECRET),
    "positional only": partial(by_position, "acme", SECRET),
    "nested": partial(
        update_wrapper(partial(orders, tenant="other", password=SECRET), orders), tenant="acme"
    ),
    "update_wrapper": update_wrapper(partial(orders, **BOUND), orders),
    "decorated inside": partial(passing_on(orders), **BOUND),
    "decorated outside": passing_on(partial(orders, **BOUND)),
    "stated signature": stating_its_signature(partial(orders, **BOUND)),
    "cached": functools.cache(partial(orders, **BOUND)),
    "**kwargs": partial(through_keywords, **BOUND),
    "free-form docstring": partial(free_form, **BOUND),
    "only bound are documented": partial(only_bound_are_documented, **BOUND),
    "method": partial(Shop().orders, **BOUND),
    "unbound method": partial(Shop.orders, Shop(), "acme", SECRET),
    "object": partial(Shop(), "acme", password=SECRET),
    "tool": partial(tool(orders), **BOUND),
    "method tool": partial(Shop().declared, **BOUND),
    "partialmethod by keyword": Shop().by_keyword,
    "partialmethod by position": Shop().by_position,
    "partialmethod of a tool": Shop().of_a_tool,
    "partialmethod of a partial": Shop().of_a_partial,
    "unbound partialmethod": partial(Shop.by_position, Shop()),
    "tool of a partialmethod": Shop().as_a_tool,
    "partialmethod as __call__": Acme(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_bound_arguments_are_hidden_and_fixed(spelling):
    made = tool(SPELLINGS[spelling])
    assert list(made.spec.parameters["properties"]) == ["status"]
    assert made.spec.description.startswith("List orders.")
    for word in ("tenant", "password", "acme", SECRET):
        assert word not in repr(made)

    attempts = [{"status": "paid"}, {"tenant": "rival"}, {"settings": {"tenant": "rival"}}]
    honest, *others = await results_of(made, *attempts)
    assert honest.text == "acme True paid"
    assert [(result.is_error, "Extra inputs" in result.text) for result in others] == [(True, True)] * 2


async def test_a_partial_of_a_tool_keeps_its_options_and_stores_nothing_bound(tmp_path):
    guarded = tool(orders, name="list_orders", description="Ours.", approval=True, tags="read", timeout=9)
    bound = partial(guarded, **BOUND)
    assert (tool(bound).tags, tool(bound).timeout, tool(bound, timeout=1).timeout) == ({"read"}, 9, 1)

    model = ScriptedModel(call("list_orders", status="paid"), "Done.")
    async with open_agent(tmp_path, provider=model, tools=[bound], embedder=None) as agent:
        chat = await (await agent.workspace("w")).conversation("c")
        [approval] = (await chat.prompt("List them.")).pending
        await chat.resolve_notification(approval.id, Allow())
        await chat.resume()
    assert model.requests[-1].messages[-1].text == "acme True paid"
    assert model.requests[-1].tools[0].description == "Ours."
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"list_orders" in stored
    assert not [word for word in (SECRET, "password", "tenant") if word.encode() in stored]


def test_what_is_bound_needs_no_schema():
    def count(lock: threading.Thread, db: "Undefined", table: str): ...  # noqa: F821

    assert tool(partial(count, None, db=None)).spec.parameters["required"] == ["table"]


def test_a_dataclass_does_not_show_what_is_bound_in_its_generated_docstring():
    login = make_dataclass("Login", [("user", str), ("password", str)])
    assert "password" not in repr(tool(partial(login, password=SECRET)))


def test_a_partial_may_have_a_name_and_a_docstring_of_its_own():
    bound = partial(orders, **BOUND)
    assert (tool(bound).name, tool(Shop().of_a_partial).name) == ("orders", "orders")
    bound.__name__, bound.__doc__ = "our_orders", "List ours."
    assert (tool(bound).name, tool(bound).spec.description) == ("our_orders", "List ours.")


def stream(password):
    yield password


@pytest.mark.parametrize(
    "faulty",
    [
        partial(orders, password=SECRET, region="eu"),
        partial(orders, "acme", SECRET, "open", "more"),
        update_wrapper(partial(lambda *args, **kwargs: None, password=SECRET), orders),
        partial(stream, password=SECRET),
        partial(lambda password: None, password=SECRET),
        partialmethod(Shop.orders, password=SECRET),
    ],
)
async def test_a_refusal_does_not_show_what_is_bound(faulty):
    with pytest.raises(InvalidConfigError) as refusal:
        await open_agent(":memory:", provider=ScriptedModel(), tools=[faulty])
    assert SECRET not in f"{refusal.value} {refusal.value.__context__}"
    assert "password" not in str(refusal.value)
