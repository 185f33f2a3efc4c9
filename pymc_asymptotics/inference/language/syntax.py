"""The grammar of hypotheses. Text becomes a tree here, and is never evaluated.

equations := chain ("," chain)*        sum     := product (("+" | "-") product)*
chain     := sum ("=" sum)+            product := unary (("*" | "/") unary)*
unary     := ("+" | "-") unary | atom (("**" | "^") unary)?
atom      := number | name ("[" labels "]")? | function "(" sum ")" | "(" sum ")"
"""

import re
import unicodedata
from dataclasses import dataclass

from pymc_asymptotics.errors import HypothesisError

MAX_LENGTH = 20_000
MAX_NODES = 600
MAX_DEPTH = 40

NUMBER = re.compile(r"(?>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![\w|])")
NAME = re.compile(r"[^\W\d]\w*(?:(?:::|\.)\w+)*|`[^`]+`")
QUOTED = re.compile(r"""\s*(?:`[^`]*`|'[^']*'|"[^"]*")\s*(?=[,\]])""")
LOOKALIKES = str.maketrans("\u2212\u2013\u00d7\u2018\u2019\u201c\u201d", "--*''\"\"")


@dataclass(frozen=True)
class Node:
    """A "number", "name", "call", "negate", "invert" or operator, found at position `at`."""

    kind: str
    at: int
    text: str = ""
    children: tuple[Node, ...] = ()
    index: tuple[str, ...] | None = None


def mistake(text: str, at: int, message: str) -> HypothesisError:
    """An error that points at its place."""
    start = max(at - 40, 0)
    shown = "".join(c if c.isprintable() else " " for c in text[start : at + 40])
    return HypothesisError(f"{message}\n    {shown}\n    {' ' * (at - start)}^")


class Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise HypothesisError(f"A hypothesis may have at most {MAX_LENGTH:,} characters.")
        self.text = unicodedata.normalize("NFC", text)
        self._plain = self.text.translate(LOOKALIKES)
        self.at = self.nodes = 0

    def fail(self, message: str) -> HypothesisError:
        return mistake(self.text, self.at, message)

    def take(self, *symbols: str) -> str | None:
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        for symbol in symbols:
            if self._plain.startswith(symbol, self.at):
                self.at += len(symbol)
                return symbol
        return None

    def node(
        self,
        kind: str,
        at: int,
        *children: Node,
        text: str = "",
        index: tuple[str, ...] | None = None,
    ) -> Node:
        self.nodes += 1
        if self.nodes > MAX_NODES:
            raise self.fail(
                f"A hypothesis may have at most {MAX_NODES} terms. A slice such as `beta[2:] = 0` "
                "covers many elements with one."
            )
        return Node(kind, at, text, children, index)

    def finish(self) -> None:
        if self.take("<", ">", "!=", "\u2264", "\u2265", "\u2260"):
            self.at -= 1
            raise self.fail(
                "A null hypothesis is an equation. For a one-sided test, give the other side's "
                "limit as a bound: `pma.wrap(model, bounds={'beta': (0, np.inf)})` and `beta = 0`."
            )
        if self.at < len(self.text):
            raise self.fail(
                "Expected an operator. Put an odd name in backticks, as in `1|g_sigma`."
            )

    def equations(self) -> list[tuple[Node, Node]]:
        found = []
        while True:
            sides = [self.sum(0)]
            while self.take("==", "="):
                sides.append(self.sum(0))
            if len(sides) == 1:
                if self.at < len(self.text) and self.text[self.at] not in ",;":
                    self.finish()
                raise self.fail("Expected `=`, as in `beta = 0`.")
            found += [(side, sides[-1]) for side in sides[:-1]]
            if not self.take(",", ";") or not self.text[self.at :].strip():
                self.take()
                self.finish()
                return found

    def expression(self) -> Node:
        tree = self.sum(0)
        if self.take("="):
            raise self.fail("Expected an expression, not an equation.")
        self.finish()
        return tree

    def sum(self, depth: int) -> Node:
        terms = [self.product(depth)]
        while symbol := self.take("+", "-"):
            at, term = self.at - 1, self.product(depth)
            terms.append(term if symbol == "+" else self.node("negate", at, term))
        return self.node("+", terms[1].at, *terms) if len(terms) > 1 else terms[0]

    def product(self, depth: int) -> Node:
        factors = [self.unary(depth)]
        while symbol := self.take("*", "/"):
            at, factor = self.at - 1, self.unary(depth)
            factors.append(factor if symbol == "*" else self.node("invert", at, factor))
        return self.node("*", factors[1].at, *factors) if len(factors) > 1 else factors[0]

    def unary(self, depth: int) -> Node:
        if depth > MAX_DEPTH:
            raise self.fail(f"A hypothesis may be nested at most {MAX_DEPTH} deep.")
        if symbol := self.take("+", "-"):
            at, operand = self.at - 1, self.unary(depth + 1)
            return operand if symbol == "+" else self.node("negate", at, operand)
        base = self.atom(depth)
        if self.take("**", "^"):
            return self.node("**", self.at - 1, base, self.unary(depth + 1))
        return base

    def bracketed(self, depth: int) -> Node:
        inside = self.sum(depth + 1)
        if not self.take(")"):
            raise self.fail("Expected `)`.")
        return inside

    def atom(self, depth: int) -> Node:
        if self.take("("):
            return self.bracketed(depth)
        at = self.at
        if match := NUMBER.match(self._plain, at):
            self.at = match.end()
            return self.node("number", at, text=match[0])
        if not (match := NAME.match(self.text, at)):
            raise self.fail(
                "Expected a number or a name. Put an odd name in backticks, as in `1|g`."
            )
        self.at, name = match.end(), match[0].strip("`")
        if self.take("("):
            return self.node("call", at, self.bracketed(depth), text=name)
        index: tuple[str, ...] = ()
        while self.take("["):
            index += self.labels()
        return self.node("name", at, text=name, index=index or None)

    def labels(self) -> tuple[str, ...]:
        """Up to the closing bracket. Labels may hold spaces and brackets, or anything if quoted."""
        found, start, depth = [], self.at, 0
        while self.at < len(self.text):
            if self.at == start and (match := QUOTED.match(self._plain, start)):
                self.at = match.end()
            symbol = self.text[self.at]
            self.at += 1
            if symbol in ",]" and not depth:
                label = self.text[start : self.at - 1].strip()
                quoted = QUOTED.match(self._plain, start)
                found.append(f"`{label[1:-1]}`" if quoted else label)
                start = self.at
                if symbol == "]":
                    return tuple(found)
            else:
                depth = max(depth + (symbol in "[(") - (symbol in "])"), 0)
        raise self.fail("Expected `]`. Quote a label that has unmatched brackets or a comma.")
