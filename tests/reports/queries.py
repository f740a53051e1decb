"""Random queries whose filters name the workspaces, conversations and times of one store."""

from datetime import UTC, timedelta

TIMES = {
    "runs": ["started_at", "ended_at"],
    "messages": ["created_at"],
    "tool_calls": ["requested_at", "started_at", "ended_at"],
    "decisions": ["decided_at"],
}

# `a` and `b` are views of runs, `c` is conversations and `w` is workspaces. {a} is a filter on `a`.
SHAPES = [
    "SELECT * FROM {A} a WHERE {a}",
    "SELECT * FROM conversations c WHERE {c}",
    "SELECT * FROM workspaces w WHERE {w}",
    "SELECT * FROM sources a WHERE {place}",
    "SELECT a.*, c.name FROM {A} a {JOIN} conversations c ON c.id = a.conversation_id WHERE {c}",
    "SELECT a.*, c.name FROM conversations c {JOIN} {A} a ON c.id = a.conversation_id WHERE {c} {OP} {a}",
    "SELECT a.*, c.name FROM conversations c {JOIN} {A} a ON c.id = a.conversation_id AND {a} {OP} {c}",
    "SELECT a.*, c.name FROM {A} a {JOIN} conversations c ON c.id = a.conversation_id AND {c}",
    "SELECT a.*, c.name FROM {A} a {JOIN} conversations c ON c.forked_from = a.conversation_id WHERE {c}",
    "SELECT a.*, c.name FROM {A} a {JOIN} conversations c USING (workspace_id) WHERE {c}",
    "SELECT a.*, c.name FROM {A} a JOIN conversations c ON c.id < a.conversation_id WHERE {c} AND {a}",
    "SELECT a.*, w.name FROM {A} a {JOIN} conversations c ON c.id = a.conversation_id "
    "{JOIN} workspaces w ON w.id = c.workspace_id WHERE {w}",
    "SELECT a.*, b.undone FROM {A} a {JOIN} {B} b USING (conversation_id) WHERE {a} {OP} {b}",
    "SELECT b.* FROM {A} a {JOIN} {A} b USING (workspace_id) WHERE {a}",
    "SELECT c.id FROM conversations c LEFT JOIN (FROM {A} a WHERE {a}) a ON c.id = a.conversation_id "
    "WHERE a.conversation_id IS NULL",
    "SELECT c.id, b.* FROM conversations c LEFT JOIN (FROM {A} a WHERE {a}) a ON c.id = a.conversation_id "
    "{JOIN} {B} b ON b.conversation_id = a.conversation_id WHERE {c}",
    "SELECT * FROM {A} a {SEMI} JOIN (FROM {B} b WHERE {b}) b USING (conversation_id) WHERE {a}",
    "SELECT * FROM {A} WHERE conversation_id {NOT} IN (SELECT id FROM conversations c WHERE {c})",
    "SELECT * FROM {A} a WHERE {a} OR workspace_id IN (SELECT id FROM workspaces w WHERE {w})",
    "SELECT * FROM {A} a WHERE conversation_id = (SELECT max(id) FROM conversations c WHERE {c}) AND {a}",
    "SELECT * FROM {A} a WHERE {a} AND conversation_id IN "
    "(SELECT id FROM conversations c WHERE {c} ORDER BY id LIMIT 3 OFFSET 1)",
    "SELECT * FROM conversations c WHERE {c} AND {NOT} EXISTS (FROM {A} a WHERE "
    "conversation_id = c.id AND {a})",
    "SELECT id, (SELECT count(*) FROM {A} a WHERE a.workspace_id = c.workspace_id) "
    "FROM conversations c WHERE {c}",
    "SELECT count(*), (SELECT count(*) FROM {A}) FROM {A} a WHERE {a}",
    "WITH t AS {MATERIALIZED} (FROM {A}) SELECT * FROM t a WHERE {a} {SET} SELECT * FROM t a WHERE {a}",
    "WITH runs AS (SELECT * REPLACE (started_at - INTERVAL 9 DAY AS started_at) FROM main.runs) "
    "SELECT * FROM runs a WHERE {runs}",
    "WITH RECURSIVE t AS (SELECT id FROM conversations c WHERE {c} UNION "
    "SELECT f.id FROM conversations f JOIN t ON f.forked_from = t.id) FROM t JOIN "
    "{A} ON conversation_id = t.id",
    "SELECT * FROM (SELECT *, count(*) OVER ({PARTITION}) AS n FROM {A}) a WHERE {a}",
    "SELECT *, count(*) OVER ({PARTITION}) FROM {A} a QUALIFY {a}",
    "SELECT * FROM (FROM {A} ORDER BY ALL LIMIT 12) a WHERE {a}",
    "SELECT a.* FROM (FROM {A} ORDER BY ALL LIMIT 12) a JOIN conversations c ON c.id "
    "= conversation_id WHERE {c}",
    "SELECT a.* FROM (SELECT DISTINCT ON (workspace_id) * FROM {A} ORDER BY ALL) a "
    "JOIN conversations c ON c.id = conversation_id WHERE {c}",
    "SELECT * FROM (SELECT workspace_id, conversation_id, count(*) FROM {A} GROUP BY "
    "{GROUPS}) a WHERE {place}",
    "SELECT a.* FROM (SELECT workspace_id, conversation_id, count(*) FROM {A} GROUP BY {GROUPS}) a "
    "{JOIN} conversations c ON c.id = a.conversation_id WHERE {c}",
    "SELECT a.* FROM (SELECT workspace_id, conversation_id, count(*) FROM {A} GROUP BY {GROUPS}) a "
    "JOIN workspaces w ON w.id = a.workspace_id WHERE {w}",
    "SELECT * FROM (SELECT workspace_id, min(conversation_id) AS conversation_id, "
    "min(started_at) AS started_at, "
    "max(ended_at) AS ended_at, count(*) FROM runs GROUP BY 1) a WHERE {runs}",
    "SELECT * FROM (SELECT workspace_id, forked_from AS conversation_id FROM conversations) a WHERE {place}",
    "SELECT * FROM conversations a(other, workspace_id, n, t, c, conversation_id) WHERE {place}",
    "SELECT * FROM (SELECT * RENAME (started_at AS ended_at, ended_at AS started_at) "
    "FROM runs) a WHERE {runs}",
    "SELECT a.id, c.created_at FROM runs a ASOF JOIN (SELECT DISTINCT workspace_id, "
    "created_at FROM conversations) c "
    "ON a.workspace_id = c.workspace_id AND a.started_at >= c.created_at WHERE {runs}",
]

CHOICES = {
    "JOIN": ["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"],
    "SEMI": ["SEMI", "ANTI"],
    "OP": ["AND", "OR"],
    "NOT": ["", "NOT"],
    "SET": ["UNION ALL", "EXCEPT", "INTERSECT"],
    "MATERIALIZED": ["", "MATERIALIZED", "NOT MATERIALIZED"],
    "PARTITION": ["", "PARTITION BY workspace_id", "PARTITION BY conversation_id"],
    "GROUPS": ["1, 2", "ROLLUP (1, 2)", "CUBE (1, 2)"],
}


class RandomQuery:
    """`text` with its `parameters`. `tables` holds all rows of each view."""

    def __init__(self, random, shape, tables):
        self._random, self._tables = random, tables
        self._views = {name: random.choice(["runs", *TIMES]) for name in "AB"}
        self._is_plain = (
            random.random() < 0.6
        )  # An odd filter mostly reads all, which hides a fault in a join.
        self.parameters = {}
        self.text = shape.format_map(self)

    def __getitem__(self, name):
        if name in CHOICES:
            return self._random.choice(CHOICES[name])
        return self._views.get(name) or self._filter(name, depth=0 if self._is_plain else 2)

    def _filter(self, name, depth):
        if depth and self._random.random() < 0.4:
            form = self._random.choice(["({} AND {})", "({} OR {})", "({} OR {})", "(NOT ({} AND {}))"])
            return form.format(self._filter(name, depth - 1), self._filter(name, depth - 1))
        column, view, source = self._random.choice(self._columns(name))
        values = [value for value in self._tables[view][source].to_pylist() if value] or [None]
        if self._is_plain:
            return self._plainly(column, values)
        if source.endswith("_at"):
            return self._on_time(column, values)
        return self._on_text(column, [*values, "nothing", "conversation_", None])

    def _columns(self, name):
        if name == "w":
            return [(f"w.{it}", "workspaces", it) for it in ("id", "name")]
        if name == "c":
            return [(f"c.{it}", "conversations", it) for it in ("id", "name", "workspace_id", "created_at")]
        alias, view = ("b" if name == "b" else "a"), self._views.get(name.upper(), name)
        ids = [(f"{alias}.{it}_id", f"{it}s", "id") for it in ("workspace", "conversation")]
        return ids + [(f"{alias}.{it}", view, it) for it in TIMES.get(view, [])]

    def _plainly(self, column, values):
        if column.endswith("_at"):
            return f"{column} {self._random.choice('<>')} {self._parameter(self._random.choice(values))}"
        return f"{column} IN {self._parameter(self._random.choices(values, k=len(values) // 2 + 1))}"

    def _on_text(self, column, values):
        first, second = self._random.choices(values, k=2)
        forms = [
            lambda: f"{column} {self._random.choice(['=', '=', '=', '<>', '>'])} {self._value(first)}",
            lambda: f"{self._value(first)} = {column}",
            lambda: f"{column} {self['NOT']} IN ({self._value(first)}, {self._value(second)})",
            lambda: f"{column} IN {self._parameter([first or '', second])}",
            lambda: f"{column} = ANY({self._parameter([first or '', second])})",
            lambda: f"{column} COLLATE NOCASE IN ({self._value(str(first).upper())}, 'x')",
            lambda: f"{column} COLLATE NOCASE = {self._value(str(first).upper())}",
            lambda: f"{column} IS DISTINCT FROM {self._value(first)}",
            lambda: f"coalesce({column}, {self._value(first)}) = {self._value(first)}",
        ]
        return self._random.choice(forms)()

    def _on_time(self, column, values):
        if values == [None]:
            return f"{column} IS NULL"
        first, second = sorted(it.astimezone(UTC) for it in self._random.choices(values, k=2))
        at = self._random.choice([first, second]) + timedelta(microseconds=self._random.choice([-1, 0, 0, 1]))
        sign = self._random.choice(["=", "<", "<=", ">", ">=", "<>"])
        zone = self._random.choice(["Pacific/Kiritimati", "Pacific/Pago_Pago", "UTC+3"])
        naive, east = at.replace(tzinfo=None), f"{at + timedelta(hours=9):%Y-%m-%d %H:%M:%S.%f}+09"
        forms = [
            lambda: f"{column} {sign} {self._parameter(self._random.choice([at, naive, at.date(), east]))}",
            lambda: f"TIMESTAMPTZ '{east}' {sign} {column}",
            lambda: f"{column} {self['NOT']} BETWEEN {self._parameter(first)} AND {self._value(str(second))}",
            lambda: f"{column} > now() - INTERVAL ({self._parameter(self._random.randrange(60))}) DAY",
            lambda: f"{column}::DATE {sign} {self._parameter(self._random.choice([at.date(), naive, east]))}",
            lambda: f"{column}::TIMESTAMP {sign} '{naive}'",
            lambda: f"{column}::DATE IN ('{first.date()}', '{second.date()}')",
            lambda: f"date_trunc('week', {column}) {sign} date_trunc('week', {self._parameter(at)})",
            lambda: f"{column} AT TIME ZONE '{zone}' {sign} {self._parameter(at)} AT TIME ZONE '{zone}'",
            lambda: f"({column} AT TIME ZONE '{zone}')::DATE {sign} '{at.date()}'",
            lambda: f"epoch({column}) {sign} {self._parameter(at.timestamp())}",
            lambda: f"{column} + INTERVAL 3 DAY {sign} {self._parameter(at)}",
            lambda: f"{column} < 'infinity'",
        ]
        return self._random.choice(forms)()

    def _value(self, text):
        if text is None or self._random.random() < 0.5:
            return self._parameter(text)
        return "'" + text.replace("'", "''") + "'"

    def _parameter(self, value):
        name = f"p{len(self.parameters)}"
        self.parameters[name] = value
        return f"${name}"
