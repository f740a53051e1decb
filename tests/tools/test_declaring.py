"""Methods, callable objects, docstrings and annotations."""

import inspect
import threading
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import Field

from agents_kit import InvalidConfigError, ToolContext, open_agent, tool
from providers_kit.testing import ScriptedModel, call
from tests.tools.calling import results_of


class Till:
    currency = "EUR"

    def __init__(self, cents):
        self.cents = cents

    @tool(idempotent=True)
    def add(self, cents: int) -> int:
        """Put money in."""
        self.cents += cents
        return self.cents

    @tool
    async def annotated(self: "Till", cents: int, context: ToolContext) -> int:
        return self.cents + cents

    @tool
    @classmethod
    def outer_class(cls, cents: int) -> str:
        return f"{cents} {cls.currency}"

    @classmethod
    @tool
    def inner_class(cls, cents: int) -> str:
        return f"{cents} {cls.currency}"

    @tool
    @staticmethod
    def outer_static(cents: int) -> int:
        return -cents

    @staticmethod
    @tool
    def inner_static(cents: int) -> int:
        return -cents

    @tool
    def takes_no_self(cents: int) -> int:  # noqa: N805
        return -cents


class DollarTill(Till):
    currency = "USD"


@pytest.mark.parametrize(
    ("owner", "name", "expected"),
    [
        (Till(10), "annotated", "15"),
        *(
            (owner, f"{side}_class", "5 USD")
            for owner in (DollarTill, DollarTill(0))
            for side in ("outer", "inner")
        ),
        *((owner, f"{side}_static", "-5") for owner in (Till, Till(0)) for side in ("outer", "inner")),
        (Till(0), "takes_no_self", "-5"),
    ],
)
async def test_every_kind_of_method_binds(owner, name, expected):
    method = getattr(owner, name)
    assert (tool(method).name, list(tool(method).spec.parameters["properties"])) == (name, ["cents"])
    assert [result.text for result in await results_of(method, {"cents": 5})] == [expected]


async def test_each_instance_has_its_own_tool():
    front, back = Till(10), Till(100)
    assert (front.add.idempotent, front.add.spec.description) == (True, "Put money in.")
    model = ScriptedModel([call("add", cents=1), call("add_back", cents=2)], "Done.")
    tools = [front.add, tool(back.add, name="add_back")]
    async with open_agent(":memory:", provider=model, tools=tools, embedder=None) as agent:
        await (await (await agent.workspace("w")).conversation("c")).prompt("Go.")
    assert (front.cents, back.cents) == (11, 102)
    assert (front.add(1), Till.add(back, 1), Till.outer_class(3)) == (12, 103, "3 EUR")


@pytest.mark.parametrize(
    ("tools", "remedy"),
    [
        ([Till.add], "from an instance"),
        ([Till.__init__], "from an instance"),
        ([Till(1).add, Till(2).add], "name="),
    ],
)
async def test_a_method_needs_one_instance(tools, remedy):
    with pytest.raises(InvalidConfigError, match=remedy):
        async with open_agent(":memory:", provider=ScriptedModel(), tools=tools, embedder=None) as agent:
            await (await agent.workspace("w")).list_tools()


@dataclass
class Lookup:
    key: str = "hunter2"

    async def __call__(self, word: str) -> bool:
        """Look a word up.

        Args:
            word: In lower case.
        """
        return threading.current_thread() is threading.main_thread()


class Shout:
    """Say it louder."""

    def __call__(self, word: str) -> str:
        return word.upper()


class Whisper(Shout):
    """Say it softly."""

    def __call__(self, word: str) -> str:
        """Returns lower case."""
        return word.lower()


@pytest.mark.parametrize(
    ("thing", "description", "expected"),
    [
        (Lookup(), "Look a word up.", "true"),
        (Shout(), "Say it louder.", "HI"),
        (Whisper(), "Say it softly.\n\nReturns lower case.", "hi"),
    ],
)
async def test_a_callable_object_is_described_by_its_docstrings(thing, description, expected):
    assert (tool(thing).name, tool(thing).spec.description) == (type(thing).__name__, description)
    assert [result.text for result in await results_of(thing, {"word": "Hi"})] == [expected]


async def test_an_object_may_state_its_own_signature():
    class Forward:
        __signature__ = inspect.signature(Shout())

        def __call__(self, **arguments):
            return arguments

    assert [result.text for result in await results_of(Forward(), {"word": "Hi"})] == ['{"word":"Hi"}']


# Each is a docstring's list of parameters, and what follows it.
STYLES = {
    "google": (
        "Args:\n    order (str): Its number,\n        in full.\n\n    cents: How much.",
        "Returns:\n    The receipt.\n\nRaises:\n    KeyError: No such order.\n\nNote:\n    Slow.\n\nAsk.",
    ),
    "numpy": (
        "Parameters\n----------\norder : str\n    Its number,\n    in full.\n\ncents : int\n    How much.",
        "Returns\n-------\nstr\n    The receipt.\n\nRaises\n------\nKeyError\n    No such order.",
    ),
    "numpy, then prose": (
        "Parameters\n----------\norder\n    Its number,\n    in full.\ncents : int, optional\n    How much.",
        "Ask the customer first.",
    ),
    "sphinx": (
        ":param order: Its number,\n    in full.\n:type order: str\n:param int cents: How much.",
        ":returns: The receipt.\n:raises KeyError: No such order.",
    ),
    "epydoc": ("@param order: Its number,\n    in full.\n@param cents: How much.", "@return: The receipt."),
}


@pytest.mark.parametrize("style", STYLES)
def test_the_model_sees_the_whole_docstring_once(style):
    def refund(order: str, cents: int): ...

    listed, rest = STYLES[style]
    refund.__doc__ = f"Refund an order.\n\nIt is final.\n\n{listed}\n\n{rest}"
    spec = tool(refund).spec
    assert spec.description == f"Refund an order.\n\nIt is final.\n\n{rest}"
    assert [item["description"] for item in spec.parameters["properties"].values()] == [
        "Its number,\nin full.",
        "How much.",
    ]


def test_a_list_of_parameters_in_free_text_stays_in_the_description():
    def refund(order: str): ...

    refund.__doc__ = "Refund an order.\n\nArgs:\n    just the number of the order"
    assert tool(refund).spec.description == refund.__doc__


def test_text_in_an_annotation_describes_its_parameter():
    def pay(
        plain: Annotated[int, "In cents"],
        optional: Annotated[int, "In cents"] | None,
        bounded: Annotated[int, Field(gt=0), "In cents"],
        field: Annotated[int, Field(description="A fee."), "In cents"],
        documented: Annotated[int, "In cents"],
        default: Annotated[int, "In cents"] = Field(1, gt=0),
    ):
        """Pay.

        Args:
            documented: A tip.
        """

    fields = tool(pay).spec.parameters["properties"]
    expected = [*["In cents"] * 3, "A fee.\nIn cents", "A tip.\nIn cents", "In cents"]
    assert [item["description"] for item in fields.values()] == expected
    assert fields["bounded"]["exclusiveMinimum"] == 0
