"""A Griffe extension that shows the API as its users meet it, without the private names behind it."""

import builtins
import copy
import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

PAGES = Path(__file__).parents[1] / "docs/api"
RECORD_BASES = {"pydantic.BaseModel", "typing.NamedTuple", "typing.TypedDict", "typing_extensions.TypedDict"}
WRAPPERS = {"typing.Annotated", "typing.Required", "typing.NotRequired", "_kit_core.values.Coerced"}


class Reference(griffe.Extension):
    """Packages must be loaded after those that they import; see `preload_modules` in mkdocs.yml."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        self._loaded = pkg.modules_collection
        self._shown = {self._loaded[path].canonical_path for path in _entries() if self._find(path)}
        self._link_class_names(pkg)
        classes = [item for item in _walk(pkg) if isinstance(item, griffe.Class)]
        for kind in classes:
            _keep_overloaded_methods(kind)
            kind.extra["reference"]["fields"] = _take_fields(kind)
        for item in _walk(pkg):
            if isinstance(item, griffe.Function):
                self._describe_function(item)
            elif isinstance(item, griffe.Attribute):
                item.annotation = self._plain(item.annotation)
                item.value = None if item.labels == {"instance-attribute"} else self._plain(item.value)
                item.labels &= {"property"}
        for kind in classes:
            self._describe_class(kind)

    def _link_class_names(self, package: griffe.Module) -> None:
        """Makes a link of each `ClassName` in a docstring, unless two public classes have that name."""
        paths = defaultdict(list)
        for path in self._shown:
            if not path.startswith("agents_kit.sync."):  # Its classes repeat the names of the async ones.
                paths[path.rpartition(".")[2]].append(path)

        def link(code: re.Match[str]) -> str:
            found = paths[code[1]]
            return f"[{code[0]}][{found[0]}]" if len(found) == 1 else code[0]

        for item in _walk(package):
            if item.docstring:
                item.docstring.value = re.sub(r"`([A-Z]\w+)`", link, item.docstring.value)

    def _find(self, path: str) -> Any:
        try:
            found = self._loaded[path]
            return found.final_target if found.is_alias else found
        except (KeyError, griffe.AliasResolutionError):  # It belongs to another library.
            return None

    def _describe_class(self, kind: griffe.Class) -> None:
        for base in kind.bases:
            path = getattr(base, "canonical_path", "")
            if (parent := self._find(path)) and parent.path in self._shown:
                _add(kind, griffe.DocstringSectionText(f"A kind of [`{parent.name}`][{parent.path}]."))
            elif hasattr(builtins, path):
                _add(kind, griffe.DocstringSectionText(f"A kind of Python's `{path}`."))
        if fields := self._fields(kind):
            _add(kind, griffe.DocstringSectionParameters(fields, title="Fields:"))
        constructor = kind.members.get("__init__")
        if isinstance(constructor, griffe.Function) and (_is_record(kind) or self._is_internal(constructor)):
            kind.del_member("__init__")

    def _is_internal(self, constructor: griffe.Function) -> bool:
        """Whether it takes an object of a private class, which shows that only the kit calls it."""
        types = [
            item.annotation for item in constructor.parameters if isinstance(item.annotation, griffe.Expr)
        ]
        names = [name for it in types for name in it.iterate(flat=True) if isinstance(name, griffe.ExprName)]
        kinds = [self._find(name.canonical_path) for name in names]
        return any(kind and kind.is_class and kind.path not in self._shown for kind in kinds)

    def _describe_function(self, function: griffe.Function) -> None:
        if function.overloads:  # They may type `**options` more exactly than the implementation does.
            _copy_keywords_type(function.overloads[-1], function)
        keywords: dict[str, list[griffe.DocstringParameter]] = {}
        for variant in [function, *(function.overloads or [])]:
            keywords |= self._unpack_keywords(variant, function.docstring.value if function.docstring else "")
            variant.returns = self._plain(variant.returns)
            for parameter in variant.parameters:
                parameter.annotation = self._plain(parameter.annotation)
                parameter.default = self._plain(parameter.default)
        for name, fields in keywords.items():
            listed = ", ".join(f"`{field.name}`" for field in fields)
            _add(function, griffe.DocstringSectionText(f"The keywords in `**{name}` are {listed}."))

    def _unpack_keywords(
        self, function: griffe.Function, docstring: str
    ) -> dict[str, list[griffe.DocstringParameter]]:
        """Deals with `**name: Unpack[SomeTypedDict]`, whose class users cannot import.

        Where the docstring describes `**name` as a whole, its keywords are returned. Otherwise they take its
        place in the signature.
        """
        for parameter in list(function.parameters):
            annotation = parameter.annotation
            if isinstance(annotation, griffe.ExprSubscript) and annotation.canonical_name == "Unpack":
                fields = self._fields(self._find(getattr(annotation.slice, "canonical_path", "")))
                if f"**{parameter.name}:" in docstring:
                    parameter.annotation = "Any"
                    return {parameter.name: fields}
                del function.parameters[parameter.name]
                kind = griffe.ParameterKind.keyword_only
                for field in fields:
                    function.parameters.add(
                        griffe.Parameter(field.name, annotation=field.annotation, kind=kind, default="...")
                    )
        return {}

    def _fields(self, kind: griffe.Class) -> list[griffe.DocstringParameter]:
        """The inherited ones too. A field that is declared again keeps its text unless it has a new one."""
        fields, texts = {}, {}
        for owner in [*reversed(kind.mro()), kind]:
            for field in owner.extra["reference"].get("fields", []):
                fields[field.name] = field
                if field.docstring:
                    texts[field.name] = field.docstring.value
        return [
            griffe.DocstringParameter(
                name,
                description=texts.get(name, ""),
                annotation=self._plain(field.annotation),
                value=self._plain(_default(field.value)),
            )
            for name, field in fields.items()
        ]

    def _plain(self, node: Any, within: tuple[str, ...] = ()) -> Any:
        """An expression without validators, and with private aliases and constants written out."""
        if isinstance(node, list | tuple):
            return [self._plain(item, within) for item in node]
        if isinstance(node, griffe.ExprName | griffe.ExprAttribute):
            return self._written_out(node, within)
        if not isinstance(node, griffe.Expr):
            return node
        if isinstance(node, griffe.ExprSubscript) and node.canonical_path in WRAPPERS:
            return self._plain(getattr(node.slice, "elements", [node.slice])[0], within)
        if isinstance(node, griffe.ExprSubscript) and node.canonical_path == "_kit_core.values.Items":
            return griffe.ExprSubscript("Sequence", self._plain(node.slice, within))
        plain = copy.copy(node)
        for part in dataclasses.fields(node):
            if part.name != "function":
                setattr(plain, part.name, self._plain(getattr(node, part.name), within))
        return plain

    def _written_out(self, name: griffe.Expr, within: tuple[str, ...]) -> Any:
        target = self._find(name.canonical_path)
        if not (target and target.is_attribute) or target.path in self._shown or target.path in within:
            return name
        if target.parent.is_class:  # A member of an enum, for one.
            return name
        if target.value is None or isinstance(target.value, griffe.ExprCall):  # A `TypeVar`, for one.
            return name
        return self._plain(target.value, (*within, target.path))


def _entries() -> list[str]:
    return [
        path for page in PAGES.glob("*.md") for path in re.findall(r"(?m)^::: (\S+)", page.read_text("utf-8"))
    ]


def _walk(owner: griffe.Object) -> Iterator[griffe.Object]:
    for member in list(owner.members.values()):
        if isinstance(member, griffe.Object):
            yield member
            yield from _walk(member)


def _keep_overloaded_methods(kind: griffe.Class) -> None:
    """Griffe drops the overloads of a stub, since no implementation follows them."""
    for name, overloads in kind.overloads.items():
        if overloads and name not in kind.members:
            method = copy.copy(overloads[-1])
            method.parameters = griffe.Parameters(*map(copy.copy, method.parameters))
            method.docstring = next((item.docstring for item in overloads if item.docstring), None)
            method.overloads = overloads
            kind.set_member(name, method)


def _copy_keywords_type(source: griffe.Function, target: griffe.Function) -> None:
    for parameter in source.parameters:
        if parameter.kind is griffe.ParameterKind.var_keyword and parameter.name in target.parameters:
            target.parameters[parameter.name].annotation = parameter.annotation


def _is_record(kind: griffe.Class) -> bool:
    bases = {getattr(base, "canonical_path", "") for owner in [kind, *kind.mro()] for base in owner.bases}
    return "dataclass" in kind.labels or bool(bases & RECORD_BASES)


def _take_fields(kind: griffe.Class) -> list[griffe.Attribute]:
    """Removes a record's fields from its members, since one list reads better than a heading for each."""
    if not _is_record(kind):
        return []
    fields = [
        member
        for name, member in kind.members.items()
        if isinstance(member, griffe.Attribute) and "instance-attribute" in member.labels and name[0] != "_"
    ]
    for field in fields:
        kind.del_member(field.name)
    return [field for field in fields if field.name != "model_config"]


def _default(value: Any) -> Any:
    """The default that `Field(...)`, `field(...)` or `default(...)` stands for."""
    if not (isinstance(value, griffe.ExprCall) and str(value.function) in ("Field", "field", "default")):
        return value
    for argument in value.arguments:
        if not isinstance(argument, griffe.ExprKeyword):
            return _default(argument)
        if argument.name == "default":
            return _default(argument.value)
        if argument.name == "default_factory":
            factory: Any = argument.value
            return factory.body if isinstance(factory, griffe.ExprLambda) else griffe.ExprCall(factory, [])
    return None


def _add(owner: griffe.Object, section: griffe.DocstringSection) -> None:
    owner.docstring = owner.docstring or griffe.Docstring("", parent=owner, parser="google")
    owner.docstring.parsed.append(section)
