"""JSON schemas that can be enforced, and some that cannot."""


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def list_of(items, count=4):
    return {"type": "array", "items": items, "minItems": count, "maxItems": count}


WORD = {"type": "string", "minLength": 1, "maxLength": 5}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
FORMATS = ["date", "time", "date-time", "uuid", "ipv4", "ipv6"]

SCHEMAS = {
    "scalars": record(s={"type": "string"}, i={"type": "integer"}, n={"type": "number"}, b={"type": "boolean"}),
    "any value": list_of({}, 2),
    "any object": {"type": "object", "minProperties": 1},
    "string at the root": {"type": "string"},
    "lengths": list_of({"type": "string", "minLength": 2, "maxLength": 3}, 8),
    "patterns": record(
        code={"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"},
        any={"pattern": "^é.{2}$"},
        slug={"type": "string", "pattern": "^[a-c]+$", "maxLength": 4},
    ),
    "formats": record(**{name: {"type": "string", "format": name} for name in FORMATS}),
    "integer ranges": record(
        a=list_of({"type": "integer", "minimum": -17, "exclusiveMaximum": 205}),
        b={"type": "integer", "exclusiveMinimum": 2**53},
        c={"type": "integer", "maximum": -999.5},
    ),
    "number ranges": record(
        a=list_of({"type": "number", "exclusiveMinimum": 0.1, "maximum": 0.25}),
        b=list_of({"type": "number", "minimum": -1.5, "exclusiveMaximum": 0}),
        c={"type": "number", "exclusiveMinimum": 0, "maximum": 1e-9},
    ),
    "multiples": record(a={"type": "integer", "multipleOf": 7}, b={"multipleOf": 5, "minimum": -12, "maximum": 40}),
    "enums": list_of({"enum": ['a"b', "é\n", 1.5, None, [1], {"k": True}]}),
    "narrowed enum": list_of({"type": "string", "maxLength": 1, "enum": ["a", "bb", 3]}),
    "odd names": record(**{'a"b': {"const": 1}, "é\\": DIGIT, "": {"type": "null"}, "not": WORD}),
    "optional": {"properties": dict.fromkeys("abcd", DIGIT) | {"e": False}, "required": ["c", "z"]},
    "counted": {"type": "object", "properties": dict.fromkeys("abcde", DIGIT), "minProperties": 2, "maxProperties": 3},
    "map": {"type": "object", "additionalProperties": DIGIT, "propertyNames": WORD, "maxProperties": 3},
    "pattern map": {"patternProperties": {"^x[0-9]$": WORD}, "additionalProperties": False, "maxProperties": 2},
    "tuple": {"type": "array", "prefixItems": [DIGIT, WORD], "items": {"type": "null"}, "minItems": 3, "maxItems": 5},
    "type lists": list_of({"type": ["string", "integer", "null"], "maxLength": 2, "minimum": 3, "maximum": 5}),
    "anyOf with siblings": list_of({"type": "integer", "maximum": 20, "anyOf": [{"minimum": 18}, DIGIT, WORD]}),
    "tagged union": list_of({"oneOf": [record(kind={"const": "a"}, v=DIGIT), record(kind={"const": "b"}), WORD]}, 3),
    "allOf": {
        "$defs": {"a base": {"type": "object", "properties": {"id": DIGIT}, "required": ["id"]}},
        "allOf": [{"$ref": "#/$defs/a%20base"}, {"properties": {"id": {"minimum": 7}, "w": WORD}, "required": ["w"]}],
    },
    "tree": record(value=DIGIT, children={"type": "array", "items": {"$ref": "#"}, "maxItems": 1}),
    "logic": list_of(
        {
            "type": "object",
            "properties": {"k": {"enum": [1, 2]}, "a": DIGIT, "b": {"not": {"minimum": 5}, **DIGIT}},
            "additionalProperties": False,
            "if": {"properties": {"k": {"const": 1}}},
            "then": {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            "dependentRequired": {"a": ["k"]},
        }
    ),
    "sets": record(
        a=list_of({"enum": ["x", "xy", 1]}, 3) | {"uniqueItems": True},
        b=list_of(record(on={"type": "boolean"}, at={"enum": [1, 2]})) | {"uniqueItems": True},
        c=list_of(DIGIT, 3) | {"contains": {"const": 7}},
    ),
    "steps": list_of({"type": "number", "multipleOf": 0.25, "minimum": 0, "maximum": 3}),
    "patterns and lengths": record(
        a={"type": "string", "pattern": "^a+b+$", "maxLength": 3},
        b={"type": "string", "allOf": [{"pattern": "a"}, {"pattern": "^(?!a).*b"}], "maxLength": 4},
    ),
    "linked list": {
        "$ref": "#/definitions/node",
        "definitions": {"node": record(next={"anyOf": [{"$ref": "#/definitions/node"}, {"type": "null"}]})},
    },
}

# With what the refusal must name.
REFUSED = [
    ("unevaluatedProperties", {"$ref": "#/$defs/a", "$defs": {"a": {"unevaluatedProperties": False}}}),
    ("uniqueItems", {"not": {"uniqueItems": True}}),
    ("multipleOf", {"multipleOf": 1e-30}),
    ("backreference", {"pattern": r"(a)\1"}),
    ("$ref", {"$ref": "other.json"}),
    ("$ref", {"$ref": "#/nowhere"}),
    ("$ref", {"$ref": "#"}),
    ("minItems", {"minItems": "2"}),
    ("type", {"type": "text"}),
    ("no document", record(a={"type": "integer", "minimum": 2, "maximum": 1})),
    ("limit", {"description": "x" * 300_000}),
    (
        "expand past",
        {"$ref": "#/d/0", "d": [{"allOf": [{"$ref": f"#/d/{n + 1}", "x": "x" * 4000}] * 2} for n in range(20)] + [{}]},
    ),
]
