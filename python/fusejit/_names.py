"""What the names of a call's arguments stand for, from the library's table of tensors."""

from fusejit._native import in_place_pairs, number_names, tensor_names

INPUTS = tensor_names["inputs"]
OUTPUTS = tensor_names["outputs"]
FULL_SIZE = tensor_names["full_size"]
MODULATIONS = tensor_names["modulations"]
CACHES = tensor_names["caches"]  # outputs that the caller always passes, and no call returns
PARAMETERS = tensor_names["parameters"]
TABLES = tensor_names["tables"]
TENSORS = frozenset(INPUTS + OUTPUTS)
NUMBERS = frozenset(number_names)
IN_PLACE = in_place_pairs  # the input that each of these outputs may be
