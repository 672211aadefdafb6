"""What a change of the OpenAPI document would break for a program written against the earlier one.

Requests may come to accept more. Replies may gain fields, and values in their lists of choices.
"""

from dataclasses import dataclass

_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")


def breaking_changes(old, new):
    requests, replies = _Schemas(old, new, is_request=True), _Schemas(old, new, is_request=False)
    # Generated clients name their classes after the schemas, and their methods after the ids.
    gone = old["components"]["schemas"].keys() - new["components"]["schemas"].keys()
    found = [f"the schema {name}: is gone" for name in gone]
    for path, operations in old["paths"].items():
        for method, before in operations.items():
            where, after = f"{method.upper()} {path}", new["paths"].get(path, {}).get(method)
            if after is None:
                found.append(f"{where}: is gone")
                continue
            if before["operationId"] != after["operationId"]:
                found.append(f"{where}: has another operationId")
            found += requests.compare(_parameters(before), _parameters(after), where)
            bodies = before.get("requestBody", {}), after.get("requestBody", {})
            if bodies[1].get("required") and not bodies[0].get("required"):
                found.append(f"{where}: needs a body")
            found += requests.compare_bodies(*bodies, where)
            for status, reply in before["responses"].items():
                later = after["responses"].get(status)
                if later is not None:
                    found += replies.compare_bodies(reply, later, f"{where} -> {status}")
                    lost = reply.get("headers", {}).keys() - later.get("headers", {}).keys()
                    found += [f"{where} -> {status} {header}: is gone" for header in lost]
                elif status.startswith("2"):
                    found.append(f"{where} -> {status}: is gone")
    return found


def _parameters(operation):
    """As one object's fields."""
    named = {f"{each['in']}.{each['name']}": each for each in operation.get("parameters", [])}
    return {
        "properties": {name: each["schema"] for name, each in named.items()},
        "required": [name for name, each in named.items() if each.get("required")],
    }


@dataclass(frozen=True)
class _Schemas:
    old: dict
    new: dict
    is_request: bool

    def compare_bodies(self, before, after, where):
        for media_type, body in before.get("content", {}).items():
            later = after.get("content", {}).get(media_type)
            if later is None:
                yield f"{where} {media_type}: is gone"
            else:
                schemas = body.get("schema", {}), later.get("schema", {})
                yield from self.compare(*schemas, f"{where} {media_type}")

    def compare(self, before, after, where):
        """Each form that the sender may use must fit one that the receiver knows."""
        if self.is_request and before.get("default") not in (None, after.get("default")):
            yield f"{where}: has another default"
        olds, news = _forms(before, self.old), _forms(after, self.new)
        if self.is_request:
            pairings = [[(old, new) for new in news] for old in olds]
        else:
            pairings = [[(old, new) for old in olds] for new in news]
        for pairs in pairings:
            yield from min((list(self._compare_forms(*pair, where)) for pair in pairs), key=len)

    def _compare_forms(self, old, new, where):
        sent, known = (old, new) if self.is_request else (new, old)
        types = sent.get("type"), known.get("type")
        if types[1] not in (None, types[0]) and types != ("integer", "number"):
            yield f"{where}: {types[0] or 'any value'} does not fit {types[1]}"
        if self.is_request:
            yield from _narrowed(old, new, where)
        elif "enum" in new and not set(old.get("enum", [])) <= set(new["enum"]):
            yield f"{where}: lacks some of its values"
        for name in set(known.get("required", [])) - set(sent.get("required", [])):
            yield f"{where} {name}: {'is required' if self.is_request else 'may be absent'}"
        for name, field in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self.compare(field, new["properties"][name], f"{where} {name}")
            else:
                yield f"{where} {name}: is gone"
        for part in ("items", "additionalProperties"):
            if isinstance(known.get(part), dict):
                inner = [
                    form[part] if isinstance(form.get(part), dict) else {} for form in (old, new)
                ]
                yield from self.compare(*inner, f"{where}[]")
        for pair in zip(old.get("prefixItems", []), new.get("prefixItems", []), strict=False):
            yield from self.compare(*pair, f"{where}[]")


def _forms(schema, document):
    """A schema's alternatives, with references followed."""
    if "$ref" in schema:
        return _forms(document["components"]["schemas"][schema["$ref"].split("/")[-1]], document)
    choices = schema.get("anyOf") or schema.get("oneOf")
    if not choices:
        return [schema]
    shared = {"enum": schema["enum"]} if "enum" in schema else {}
    return [shared | form for choice in choices for form in _forms(choice, document)]


def _narrowed(old, new, where):
    before, after = (
        form.get("enum", [form["const"]] if "const" in form else None) for form in (old, new)
    )
    if after is not None and (before is None or not set(before) <= set(after)):
        yield f"{where}: takes fewer values"
    for bounds, sign in ((_LOWER_BOUNDS, 1), (_UPPER_BOUNDS, -1)):
        for bound in bounds:
            if bound in new and (bound not in old or sign * new[bound] > sign * old[bound]):
                yield f"{where}: has a tighter {bound}"
    if new.get("pattern") not in (None, old.get("pattern")):
        yield f"{where}: has another pattern"
    if new.get("additionalProperties") is False and old.get("additionalProperties") is not False:
        yield f"{where}: refuses other fields"
