"""What the names of a call's arguments stand for, from the library's tables."""

from fusejit._native import describe_kind, in_place_pairs, names

INPUTS = names["inputs"]
OUTPUTS = names["outputs"]
FULL_SIZE = names["full_size"]
MODULATIONS = names["modulations"]
CACHES = names["caches"]  # outputs that the caller always passes, and no call returns
PARAMETERS = names["parameters"]
TABLES = names["tables"]
OPERANDS = names["operands"]  # of expressions
TENSORS = frozenset(INPUTS + OUTPUTS)
NUMBERS = frozenset(names["numbers"])
IN_PLACE = in_place_pairs  # by kind of op: the input that each of these outputs may be
# By kind: the outputs that hold an input's new value, with that input.
NEW_VALUES = {
    kind: {name: name.removesuffix("_out") for name in describe_kind(kind)[0] if name.endswith("_out")}
    for kind in IN_PLACE
}
