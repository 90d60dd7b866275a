"""What a node's `op:` names, and the matching of the node's fields and inputs to it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic import ValidationError

from archspec.graph.choices import Modules, callee_name, definition_of, presets, required_fields
from archspec.graph.cursor import Offer
from archspec.graph.op import Op, Port, ports
from archspec.graph.params import checked
from archspec.graph.scope import Failed, Scope, Site, each_of
from archspec.graph.types import EdgeType
from archspec.spec.diagnostics import Fault, Place, listing, shown, unknown
from archspec.spec.edits import Edit
from archspec.spec.expressions import equal, evaluate
from archspec.spec.schema import ModuleDecl, NodeDecl, is_offer
from archspec.spec.values import fault_from_pydantic

_NODE_KEYS = ("op", "in", "when", "repeat", "before_block")


@dataclass(frozen=True)
class Callee:
    name: str
    definition: type[Op] | ModuleDecl
    presets: dict[str, Any]  # fields that the parameter which chose it has set

    @classmethod
    def at(cls, op: Any, place: Place, scope: Scope, site: Site, modules: Modules) -> Callee:
        with site.at(place):
            value = evaluate(op, scope.value)
            return cls(str(callee_name(value)), definition_of(value, modules), presets(value))

    def without_presets(self, keys: Collection[str]) -> Callee:
        if not self.presets:
            return self
        return replace(self, presets={k: v for k, v in self.presets.items() if k not in keys})

    def stated(self, node: NodeDecl, edited: Collection[str]) -> dict[str, Any]:
        """The node's fields, but for an op's defaults: a stored spec spells all of those out."""
        if isinstance(self.definition, ModuleDecl):
            return node.fields
        known = self.definition.model_fields
        return {
            key: value
            for key, value in node.fields.items()
            if key in edited or key not in known or not equal(value, known[key].default)
        }

    def take(
        self, offers: dict[str, Offer], node: NodeDecl, site: Site, edited: Collection[str]
    ) -> tuple[dict[str, Offer], Site]:
        """The offers that set its fields, and the site inside it, where the others go on."""
        if not offers:
            return {}, site
        known, given = required_fields(self.definition), self.presets | self.stated(node, edited)
        taken = {key: offer for key, offer in offers.items() if key in known and key not in given}
        others = {key: offer for key, offer in offers.items() if key not in known}
        return taken, replace(site, cursor=replace(site.cursor, offers=others))

    @cached_property
    def ports(self) -> tuple[Port, ...]:
        if isinstance(self.definition, ModuleDecl):
            return tuple(Port(n.rstrip("?"), n.endswith("?")) for n in self.definition.inputs)
        return ports(self.definition)

    def check_keys(self, node: NodeDecl, site: Site) -> None:
        known = required_fields(self.definition)
        given = {
            key.removesuffix("?") for key in (*self.presets, *node.fields, *site.cursor.offers)
        }
        stray = [key for key in node.fields if key not in known and not is_offer(key)]
        for key in stray:
            fields = f"Its fields are {', '.join(known)}" if known else ""
            fault = unknown("key", key, [*known, *_NODE_KEYS], f"`{self.name}`", also=fields)
            site.report(fault, node.where(key, key=True))
        if stray:  # probably the missing field, misspelt
            raise Failed
        if missing := [key for key, is_needed in known.items() if is_needed and key not in given]:
            message = f"`{self.name}` needs {listing([f'`{key}`' for key in missing])}"
            raise site.fail(Fault(message, f"add `{missing[0]}: ...`"), node.where())

    def by_port[T](self, given: Mapping[str | int, T]) -> dict[str, T]:
        """Inputs that were given by position or by name, by name and in the ports' order."""
        names = [port.name for port in self.ports]
        if (count := max((k + 1 for k in given if isinstance(k, int)), default=0)) > len(names):
            message = f"`{self.name}` takes {listing(names)}, but gets {count} inputs"
            raise Fault(message, "remove the extra ones from `in:`")
        named = {names[key] if isinstance(key, int) else key: v for key, v in given.items()}
        for key in named.keys() - names:
            raise unknown("input", key, names, f"`{self.name}`")
        return {name: named[name] for name in names if name in named}

    def check_inputs(self, types: Mapping[str, EdgeType]) -> None:
        for port in self.ports:
            if port.name not in types:
                if not port.optional:
                    needed = ", ".join(p.name for p in self.ports if not p.optional)
                    hint = f"write `in: [{needed}]` with the nodes to read; _ is the previous node"
                    raise Fault(f"`{self.name}` needs its input `{port.name}`", hint)
            elif port.accepts and not isinstance(types[port.name], port.accepts):
                message = f"input `{port.name}` of `{self.name}` is {types[port.name]}"
                raise Fault(message, f"it takes: {port.kinds}")

    def arguments(
        self, node: NodeDecl, scope: Scope, site: Site, modules: Modules, taken: dict[str, Offer]
    ) -> Op | dict[str, Any]:
        """The node's fields, worked out and checked: an op, or a module's parameters."""

        def where(*key: Any) -> Place:
            return taken[key[0]].place if key and key[0] in taken else node.where(*key)

        def value(key: str) -> Any:
            with site.at(where(key)):
                result = evaluate(own[key], scope.value) if key in own else outside[key]
                if key in self.presets and not equal(self.presets[key], result):
                    message = f"`{self.name}` comes with `{key}: {shown(self.presets[key])}`, "
                    message += f"but the node that uses it sets {shown(result)}"
                    raise Fault(message, f"set `{key}` where that node takes it from", key)
                if isinstance(self.definition, ModuleDecl):
                    return checked(key, self.definition.params[key], result, modules)
                return result

        self.check_keys(node, site)
        own = {
            key: written
            for key, written in node.fields.items()
            if not (is_offer(key) or key in taken)
        }
        outside = self.presets | {key: offer.value for key, offer in taken.items()}
        values = each_of(outside | own, value)
        if isinstance(self.definition, ModuleDecl):
            return values
        try:
            return self.definition.model_validate(values)
        except ValidationError as error:
            for detail in error.errors():
                site.report(fault_from_pydantic(detail), where(*detail["loc"][:1]))
            raise Failed from None


def offers_at(
    node: NodeDecl, scope: Scope, site: Site, setters: Mapping[str, Edit]
) -> dict[str, Offer]:
    """Those from outside, and the node's own. Of two for one field, the later edit's holds."""
    offers = dict(site.cursor.offers)
    for key in filter(is_offer, node.fields):
        name = key.removesuffix("?")
        with site.at(node.where(key)):
            value = evaluate(node.fields[key], scope.value)
        own = Offer(value, node.where(key), setters.get(key))
        offers[name] = max(own, offers.get(name, own), key=site.cursor.rank)
    return offers
