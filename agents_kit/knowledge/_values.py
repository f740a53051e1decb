"""The values of knowledge that runs and settings refer to."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from _kit_core.values import Items, Value, default

KnowledgeScope = Literal["conversation", "workspace", "agent", "shared"]


class KnowledgePolicy(Value):
    """The scopes whose passages are added to a prompt."""

    scopes: Items[KnowledgeScope] = default(("conversation", "workspace", "agent", "shared"))

    DEFAULT: ClassVar["KnowledgePolicy"]
    DISABLED: ClassVar["KnowledgePolicy"]

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return (
            {"default": {}, "disabled": {"scopes": ()}}.get(value, value) if isinstance(value, str) else value
        )

    @classmethod
    def only(cls, *scopes: KnowledgeScope) -> Self:
        return cls(scopes=scopes)


KnowledgePolicy.DEFAULT = KnowledgePolicy.model_construct()
KnowledgePolicy.DISABLED = KnowledgePolicy.model_construct(scopes=())


class KnowledgeHit(Value):
    """A passage that a search found, or that a reply was given as a citation."""

    source_id: str
    text: str
    score: float
    location: str = ""
    """The passage's place in its source: page, slide, sheet, heading or lines."""
    title: str | None = None
    scope: KnowledgeScope = "workspace"
    collection: str = "default"
    metadata: dict[str, Any] = Field(default_factory=dict)

    def _repr_html_(self) -> str | None:
        from agents_kit._display.values import list_html

        return list_html([self])
