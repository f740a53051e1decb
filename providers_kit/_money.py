"""US dollars, as they are given and stored."""

from decimal import Decimal
from typing import Annotated, TypeAlias

from pydantic import Field, PlainSerializer

from _kit_core.values import Coerced


def plain(amount: Decimal) -> str:
    """Without an exponent or trailing zeros."""
    return f"{amount.normalize():f}"


# Text in every dump, so that `json.dumps(usage.model_dump())` works and no digit is lost.
Amount = Annotated[Decimal, Field(ge=0), PlainSerializer(plain)]
GivenAmount = Annotated[Amount, Field(max_digits=40)]
Dollars: TypeAlias = Coerced[GivenAmount, Decimal | float]
OptionalDollars: TypeAlias = Coerced[GivenAmount | None, Decimal | float | None]
