"""A reader for Graphviz's DOT language.

pydot gives no line numbers for messages and needs seconds for a few hundred tasks, and the other
readers need Graphviz itself.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from zoo.errors import UserError, require
from zoo.files.plain import bare_key
from zoo.problems.offloading.graphs import MAX_EDGES, MAX_TASKS

_KEYWORDS = {"strict", "graph", "digraph", "subgraph", "node", "edge"}
COMPASS_POINTS = {"n", "ne", "e", "se", "s", "sw", "w", "nw", "c", "_"}
_MAX_NESTING = 100
# Graphviz takes any character beyond ASCII for a letter. It would make tasks of the curly quotes,
# no-break spaces and arrows that a word processor puts in, and two tasks of `load-data`.
_LETTER = r"[\w.\x80-\x9f\xa1-\U0010ffff]"
_TOKEN = re.compile(
    rf"""(?: \s+ | //[^\n]* | \#[^\n]* | /\*.*?\*/ )*+
      (?: (?P<mark> -> | -- | [{{}}\[\];,=:+] )
        | (?P<quoted> "(?:[^"\\]|\\.)*+" | [\u201c-\u201e][^\u201c-\u201e\n]*[\u201c\u201d] )
        | (?P<word> -?[0-9.]+[eE][-+][0-9]+ | (?!\u2192)-?{_LETTER}++(?!-{_LETTER}) )
        | (?P<other> \S{{0,40}} ) )""",
    re.VERBOSE | re.DOTALL,
)


class Attribute(NamedTuple):
    name: str
    text: str
    line: int


Attributes = dict[str, Attribute]
"""Attributes, keyed by the `bare_key` of their names."""


@dataclasses.dataclass
class Digraph:
    nodes: dict[str, Attributes] = dataclasses.field(default_factory=dict)
    lines: dict[str, int] = dataclasses.field(default_factory=dict)
    """The line on which each node first appears."""
    edges: list[tuple[str, str, Attributes]] = dataclasses.field(default_factory=list)
    overwritten: list[tuple[str, Attribute, Attribute]] = dataclasses.field(default_factory=list)
    """The owner, as messages name it, and both values of every attribute that was set twice."""
    ports: dict[str, dict[str, None]] = dataclasses.field(default_factory=dict)
    """The ports that the file uses on each node, in order of appearance."""
    attributes: list[tuple[str, Attribute]] = dataclasses.field(default_factory=list)
    """Those of the graph and its subgraphs."""


def parse_dot(text: str) -> Digraph:
    """The nodes and edges of one directed graph. Subgraphs are flattened."""
    return _Parser(text).parse()


class _Token(NamedTuple):
    kind: str
    """A keyword, a punctuation mark, "id" or "end"."""
    text: str
    line: int


def _tokens(text: str) -> Iterator[_Token]:
    start, end, line, kind = 0, 0, 1, ""
    while (match := _TOKEN.match(text, end)) and (group := match.lastgroup) and match[group]:
        line += text.count("\n", start, match.start(group))
        word, (start, end) = match[group], match.span(group)
        if group == "mark":
            kind = word
        elif group == "word":
            kind = word.lower() if word.lower() in _KEYWORDS else "id"
        elif group == "quoted":
            kind, word = "id", word[1:-1].replace("\\\n", "").replace('\\"', '"')
        # `<-` starts an HTML string only after `=`. Elsewhere it is a mistaken arrow.
        elif word[0] == "<" and (kind == "=" or not word.startswith("<-")):
            end = _end_of_html(text, start, line)
            kind, word = "id", text[start + 1 : end - 1]
        elif word.startswith(('"', "/*")):
            raise UserError(f"line {line}: a quote or a comment opens here and is never closed.")
        else:
            raise UserError(
                f"line {line}: unexpected {word!r}. Write an edge as '->', and put double quotes "
                "around a name with punctuation in it."
            )
        yield _Token(kind, word, line)
    yield _Token("end", "the end of the file", line + text.count("\n", start))


def _end_of_html(text: str, start: int, line: int) -> int:
    depth = 0
    for bracket in re.compile("[<>]").finditer(text, start):
        depth += 1 if bracket[0] == "<" else -1
        if not depth:
            return bracket.end()
    raise UserError(f"line {line}: a '<' opens here and is never closed.")


@dataclasses.dataclass
class _Scope:
    """A block's own defaults and nodes, which a named subgraph keeps when it is opened again."""

    defaults: dict[str, Attributes] = dataclasses.field(default_factory=dict)
    nodes: dict[str, None] = dataclasses.field(default_factory=dict)
    subgraphs: dict[str, "_Scope"] = dataclasses.field(default_factory=dict)
    """The named subgraphs of this block. Their names are local to it."""


class _Parser:
    """Recursive descent, with one method per rule of the grammar."""

    def __init__(self, text: str):
        self._tokens = _tokens(text)
        self._next = next(self._tokens)
        self._is_strict, self._edges_read = False, 0
        self._stated: dict[tuple[str, str], Attribute] = {}
        self._edge_positions: dict[tuple[str, str, str], int] = {}
        self._graph = Digraph()

    def parse(self) -> Digraph:
        self._is_strict = self._accept("strict")
        require(
            self._next.kind != "graph",
            f"line {self._next.line}: the graph is undirected. Write 'digraph', and '->' from "
            "each task to the one that needs it.",
        )
        self._expect("digraph", "'digraph' (DOT) or '{' (JSON)")
        if self._next.kind == "id":
            self._id()
        self._block({"node": {}, "edge": {}}, _Scope(), depth=0)
        self._accept(";")
        self._expect("end", "nothing after the graph (a file holds one)")
        return self._graph

    def _block(self, inherited: dict[str, Attributes], scope: _Scope, depth: int) -> None:
        require(depth <= _MAX_NESTING, f"line {self._next.line}: subgraphs nest too deeply.")
        self._expect("{", "'{'")
        while not self._accept("}"):
            if self._accept("graph"):
                self._graph.attributes += self._attributes()
            elif self._next.kind in ("node", "edge"):
                scope.defaults.setdefault(self._advance().kind, {}).update(self._attributes())
            elif not self._accept(";"):
                defaults = {k: inherited[k] | scope.defaults.get(k, {}) for k in inherited}
                self._statement(defaults, scope, depth)

    def _statement(self, defaults: dict[str, Attributes], scope: _Scope, depth: int) -> None:
        is_subgraph = self._next.kind in ("{", "subgraph")
        groups = [self._group(defaults, scope, depth)]
        while self._accept("->"):
            groups.append(self._group(defaults, scope, depth))
        require(
            self._next.kind != "--", f"line {self._next.line}: write '->' for an edge, not '--'."
        )
        attributes = self._attributes()
        own = dict(attributes)
        if len(groups) == 1 and not is_subgraph:
            for name in groups[0]:
                self._graph.nodes[name] |= own
                self._note(f"task '{name}'", attributes)
        elif len(groups) == 1:
            self._graph.attributes += attributes  # Graphviz gives these to none of its nodes.
        elif len(own) < len(attributes):
            self._note(f"edge number {self._edges_read + 1}", attributes)
        whole = defaults["edge"] | own
        for tails, heads in itertools.pairwise(groups):
            for tail, head in itertools.product(tails, heads):
                self._add_edge(tail, head, own, whole)
        scope.nodes.update(dict.fromkeys(itertools.chain(*groups)))

    def _note(self, owner: str, attributes: list[tuple[str, Attribute]]) -> None:
        for key, value in attributes:
            if (owner, key) in self._stated:
                self._graph.overwritten.append((owner, self._stated[owner, key], value))
            self._stated[owner, key] = value

    def _add_edge(self, tail: str, head: str, own: Attributes, whole: Attributes) -> None:
        """In a strict graph, or under one `key`, a repeated edge only updates the first."""
        edges, self._edges_read = self._graph.edges, self._edges_read + 1
        if self._edges_read > MAX_EDGES:
            raise UserError(f"the graph is over the limit of {MAX_EDGES:,} edges.")
        if self._is_strict or "key" in own:
            identity = tail, head, "" if self._is_strict else own["key"].text
            if (position := self._edge_positions.setdefault(identity, len(edges))) < len(edges):
                edges[position] = tail, head, edges[position][2] | own
                return
        edges.append((tail, head, whole))

    def _group(self, defaults: dict[str, Attributes], outer: _Scope, depth: int) -> Iterable[str]:
        """Parses a subgraph or a list of nodes. A graph attribute, `name = value`, has no nodes."""
        name = self._id() if self._accept("subgraph") and self._next.kind == "id" else None
        if self._next.kind == "{":
            scope = _Scope() if name is None else outer.subgraphs.setdefault(name, _Scope())
            self._block(defaults, scope, depth + 1)
            return scope.nodes
        names: list[str] = []
        while not names or self._accept(","):
            line, name = self._next.line, self._id("a task's name or '}'")
            if self._accept("="):
                self._graph.attributes.append((bare_key(name), Attribute(name, self._id(), line)))
                break
            ports = []
            while self._accept(":"):
                ports.append(self._id())
            if ports:
                is_compass = len(ports) > 1 and ports[-1] in COMPASS_POINTS
                port = ":".join(ports[:-1] if is_compass else ports)
                self._graph.ports.setdefault(name, {})[port] = None
            if name not in self._graph.nodes:
                require(
                    len(self._graph.nodes) < MAX_TASKS,
                    f"the graph is over the limit of {MAX_TASKS:,} tasks.",
                )
                self._graph.nodes[name], self._graph.lines[name] = dict(defaults["node"]), line
            names.append(name)
        return names

    def _attributes(self) -> list[tuple[str, Attribute]]:
        attributes = []
        while self._accept("["):
            while not self._accept("]"):
                name = self._id("an attribute's name or ']'")
                self._expect("=", f"'=' after {name[:40]!r}")
                line = self._next.line
                attributes.append((bare_key(name), Attribute(name, self._id(), line)))
                _ = self._accept(",") or self._accept(";")
        return attributes

    def _id(self, wanted: str = "a name or a value") -> str:
        parts = [self._expect("id", wanted).text]
        while self._accept("+"):
            parts.append(self._expect("id", "text after '+'").text)
        return "".join(parts)

    def _accept(self, kind: str) -> bool:
        return self._next.kind == kind and bool(self._advance())

    def _expect(self, kind: str, wanted: str) -> _Token:
        if self._next.kind != kind:
            found = self._next.text if self._next.kind == "end" else repr(self._next.text[:40])
            raise UserError(f"line {self._next.line}: expected {wanted}, but found {found}.")
        return self._advance()

    def _advance(self) -> _Token:
        token, self._next = self._next, next(self._tokens, self._next)
        return token
