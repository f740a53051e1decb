"""Which rows of each view a query needs, read off the plan that DuckDB made for it.

DuckDB has resolved the names, folded the constants, and moved each filter as far down as is right. What is
left is to collect those filters, and to carry them across joins on a workspace, conversation or job.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from agents_kit._reports.conditions import Condition, Fact, OneOf, all_of, any_of, narrowed_to
from agents_kit._reports.predicates import (
    Column,
    Columns,
    Node,
    Scan,
    column_of,
    condition_of,
    condition_of_filter,
)

OPTIMIZERS = (
    "expression_rewriter",
    "filter_pullup",
    "filter_pushdown",
    "cte_filter_pusher",
    "cte_inlining",
    "deliminator",
)
"""Those that a plan is made with. Others would learn from the tables being empty, or reorder columns."""

_IDS = ("workspace_id", "conversation_id", "job_id")
_OF_WORKSPACE: tuple[Fact, ...] = ("workspace_id", "workspace_name")


def conditions_of(plan: Node, facts: Mapping[str, Mapping[str, Fact]]) -> dict[str, Condition]:
    """For each view that the plan scans. `facts` says what the columns of each view stand for."""
    walk = _Walk(facts)
    walk.visit(plan)
    walk.follow_joins()
    views = {scan.view for scan in walk.scans}
    return {view: any_of(scan.condition for scan in walk.scans if scan.view == view) for view in views}


class _Walk:
    def __init__(self, facts: Mapping[str, Mapping[str, Fact]]) -> None:
        self.scans: list[Scan] = []
        self._facts = facts
        self._joins: list[tuple[Column, Column]] = []
        """A row of the second matters only beside a row of the first that has the same id."""

    def visit(self, node: Node) -> Columns | None:
        """The columns that an operator puts out, or `None` if not even their number is known."""
        inputs = [self.visit(child) for child in node["children"]]
        if any(node.get(f"{side}projection_map") for side in ("", "left_", "right_")):
            return None
        match node["type"], inputs:
            case "LOGICAL_GET", []:
                return self._scan(node)
            case "LOGICAL_PROJECTION", [columns]:
                return [_projected(it, columns) if columns else None for it in node["expressions"]]
            case "LOGICAL_FILTER", [[*columns]]:
                _filter(node["expressions"], columns)
                return columns
            case "LOGICAL_COMPARISON_JOIN", [[*left], [*right]]:
                return self._join(node, left, right)
            case "LOGICAL_CROSS_PRODUCT", [[*left], [*right]]:
                return [*left, *right]
            case "LOGICAL_LIMIT" | "LOGICAL_ORDER_BY" | "LOGICAL_DISTINCT", [[*columns]]:
                return _sealed(columns)
            case "LOGICAL_AGGREGATE_AND_GROUP_BY", [[*columns]] if not node["grouping_functions"]:
                return _grouped(node, columns)
        return None

    def follow_joins(self) -> None:
        for _ in self._joins:  # No chain is longer than all of them.
            for source, target in self._joins:
                condition = source.scan.condition
                if source.fact == "workspace_id":
                    condition = narrowed_to(condition, _OF_WORKSPACE)
                _require(target.scan, condition)

    def _scan(self, node: Node) -> Columns | None:
        view = (node.get("function_data") or {}).get("table", "")
        if view not in self._facts:
            return None
        self.scans.append(scan := Scan(view))
        if node["projection_ids"] or not node["table_filters_by_projection"]:
            return None
        facts = dict(enumerate(map(self._facts[view].get, node["names"])))
        read = [facts.get(column["index"]) for column in node["column_indexes"]]
        columns = [Column(scan, fact) if fact else None for fact in read]
        for filter in node["table_filters"]["filters"]:
            _require(scan, condition_of_filter(filter["value"], columns[filter["key"]]))
        return columns or None

    def _join(self, node: Node, left: Columns, right: Columns) -> Columns | None:
        kind = node["join_type"]
        if kind not in ("INNER", "SEMI", "LEFT", "ANTI"):
            return None
        for match in node["conditions"]:
            if match.get("comparison") != "COMPARE_EQUAL":
                continue
            first, second = column_of(match["left"], left), column_of(match["right"], right)
            self._link(first, second)
            if kind in ("INNER", "SEMI"):  # The others keep left rows that have no match.
                self._link(second, first)
                _require_listed(first, match["right"], node["children"][1])
        return {"INNER": [*left, *right], "LEFT": [*left, *_sealed(right)]}.get(kind, left)

    def _link(self, source: Column | None, target: Column | None) -> None:
        if source and target and not target.sealed and source.fact == target.fact in _IDS:
            self._joins.append((source, target))


def _require(scan: Scan, condition: Condition) -> None:
    scan.condition = all_of([scan.condition, condition])


def _filter(expressions: list[Node], columns: Columns) -> None:
    for scan in {column.scan for column in columns if column}:
        own = [it if it and it.scan is scan and not it.sealed else None for it in columns]
        _require(scan, all_of(condition_of(expression, own) for expression in expressions))


def _require_listed(column: Column | None, other: Node, operator: Node) -> None:
    """`= ANY(list)` is planned as a join with the list's items."""
    match other, operator:
        case {"type": "BOUND_REF"}, {
            "type": "LOGICAL_PROJECTION",
            "expressions": [{"type": "BOUND_REF", "return_type": {"id": "VARCHAR"}}],
            "children": [
                {
                    "type": "LOGICAL_UNNEST",
                    "children": [{"type": "LOGICAL_DUMMY_SCAN"}],
                    "expressions": [{"child": {"type": "VALUE_CONSTANT", "value": {"value": items}}}],
                }
            ],
        } if column and not column.sealed:
            _require(column.scan, OneOf(column.fact, frozenset(_texts(items["children"]))))


def _texts(constants: list[Node]) -> Iterator[str]:
    return (constant["value"] for constant in constants if not constant["is_null"])


def _projected(expression: Node, columns: Columns) -> Column | None:
    match expression:
        case {"case_checks": [{"then_expr": {"qname": {"path": [*_, "error"]}}}], "else_expr": value}:
            return _sealed([column_of(value, columns)])[0]  # A subquery that must give one row.
    return column_of(expression, columns)


def _grouped(node: Node, columns: Columns) -> Columns:
    """A group may be left out whole, unless its rows also count in a total, as with ROLLUP."""
    groups = [column_of(group, columns) for group in node["groups"]]
    picked = _sealed([_picked(aggregate, columns) for aggregate in node["expressions"]])
    return [*(groups if len(node["grouping_sets"]) == 1 else _sealed(groups)), *picked]


def _picked(aggregate: Node, columns: Columns) -> Column | None:
    match aggregate:
        case {"qname": {"path": [*_, "first" | "min" | "max"]}, "children": [value]}:
            return column_of(value, columns)
    return None


def _sealed(columns: Columns) -> Columns:
    return [column and replace(column, sealed=True) for column in columns]
