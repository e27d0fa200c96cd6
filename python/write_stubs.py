"""write_stubs.py FOLDER STUB: writes the types of the functions, from their own parameters and the library's tables.

FOLDER holds the built _native. A result has the type of x. Each function's last overload is for calls whose number of
results a checker cannot know, such as one whose `quant` is a variable.
"""

import ast
import importlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, sys.argv[1])
native = importlib.import_module("_native")

HEADER = """from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol, SupportsFloat, TypeVar, overload
from typing_extensions import NotRequired, TypedDict
class Array(Protocol):
    @property
    def ndim(self) -> int: ...
    def __dlpack_device__(self) -> Any: ...
_T = TypeVar("_T", bound=Array)
__all__: list[str] = []
"""
# The op behind a function of another name, and the object whose keys the function takes one by one.
VARIANTS = {"quantize": ("add", "quant"), "rope": ("add", "rope")}
VARIANTS |= dict.fromkeys(("gelu", "silu", "relu"), ("activation", "activation"))
FROM_TENSORS = {"op", "dtype", "shape", "layout", "residual_broadcast"}
FROM_TENSORS |= {
    "param_dtype",
    "input_bias_dtype",
    "residual_dtype",
    "expert_weights_dtype",
    "experts_per_token",
    "num_experts",
    "operand_dtypes",
}
QUANT = native.describe_kind("add")[1]["quant"][0]
STATIC, DYNAMIC = "Literal['static']", f"Literal{[mode for mode in QUANT['mode'][0] if mode != 'static']}"

Types = dict[str, str]


def type_of(key: str, example: Any, required: bool) -> str:
    """A name is any str unless it is required, since configs take several spellings."""
    if key.endswith("dtype"):
        return "object"
    if isinstance(example, tuple):
        return f"Literal{list(example)}" if required else "str | None"
    return {float: "SupportsFloat", dict: "Mapping[str, Any]", list: "Sequence[str]"}.get(
        type(example), type(example).__name__
    ) + " | None"


def types_of(keys: dict[str, tuple[Any, bool]]) -> Types:
    return {key: type_of(key, *described) for key, described in keys.items()}


def keywords_of(function: str) -> Types:
    kind, own = VARIANTS.get(function, (function, ""))
    tensors, keys = native.describe_kind(kind)
    types = dict.fromkeys(tensors, "Array | None") | {"outputs": "Sequence[str] | None"}
    types |= types_of({key: described for key, described in keys.items() if key not in FROM_TENSORS and key != own})
    types |= {key: f"Array | {types[key]}" for key in keys if f"row_{key}" in tensors}
    if own and isinstance(keys[own][0], dict):
        types |= types_of(keys[own][0])
    if "quant" in keys:
        types |= {key: "SupportsFloat | None" for key in QUANT if key in native.names["numbers"]}
    if "epilogue" in keys:
        types["scalars"] = "Mapping[str, SupportsFloat | None] | None"
    return types


def cases_of(function: str, types: Types, positional: list[str]) -> Iterator[tuple[Types, str]]:
    """The arguments' types that decide how many tensors a call returns, and the result. With None they are optional."""
    choices: list[list[tuple[Types, int]]] = [[({"outputs": "None"}, 2 if "indices" in types else 1)]]
    if "quant" in types:
        choices.append([({"quant": "StaticQuant | None"}, 0), ({"quant": "DynamicQuant"}, 1)])
    if "mode" in types:
        choices.append([({"mode": DYNAMIC}, 1), ({"mode": STATIC}, 0)])
    for output in (name for name in types if name.endswith("_out")):
        source = output.removesuffix("_out")
        if (cache := f"{source}_cache") in types:
            choices.append([({cache: "None"}, 1), ({cache: "Array", output: "None"}, 0), ({output: "Array"}, 1)])
        elif source in positional:
            choices.append([({output: "None"}, 0)])
        else:
            choices.append([({source: "None"}, 0), ({source: "Array"}, 1)])
    for case in itertools.product(*choices):
        count, narrowed = sum(more for _, more in case), dict(item for each, _ in case for item in each.items())
        yield narrowed, "_T" if count == 1 else f"tuple[{', '.join(['_T'] * count)}]"
    declinable = {"residual_out": "Array | Literal[False] | None"} if "residual_out" in types else {}
    if function.endswith("_norm") or "lse" in types:
        yield declinable | {"outputs": "Sequence[str]"}, "tuple[_T, ...]"
    yield declinable | {"x": "Array"} | ({"mode": "str"} if "mode" in types else {}), "Any"


def overloads_of(function: ast.FunctionDef) -> Iterator[str]:
    keywords = keywords_of(function.name)
    own = {each.arg: ast.unparse(each.annotation or each).replace("Tensor", "Array") for each in function.args.args}
    own |= {
        name: keywords[name]
        for name in own.keys() & keywords
        if name in native.names["numbers"] or "Literal" in keywords[name]
    }
    defaults = dict(zip(reversed(own), map(ast.unparse, reversed(function.args.defaults)), strict=False))
    for narrowed, result in cases_of(function.name, keywords, list(own)):
        types = keywords | own | {"x": "_T"} | narrowed
        first = [f"{name}: {types[name]}" + (f" = {defaults[name]}" if name in defaults else "") for name in own]
        required = {name for name, each in narrowed.items() if "None" not in each}
        rest = [
            f"{name}: {each}" + ("" if name in required else " = None")
            for name, each in types.items()
            if name not in own
        ]
        yield f"@overload\ndef {function.name}({', '.join([*first, '*', *rest])}) -> {result}: ...\n"


def main() -> None:
    lines = [HEADER]
    for name, mode in (("StaticQuant", STATIC), ("DynamicQuant", DYNAMIC)):
        types = {key: each if QUANT[key][1] else f"NotRequired[{each}]" for key, each in types_of(QUANT).items()}
        lines += [
            f"class {name}(TypedDict):\n",
            *(f"    {key}: {each}\n" for key, each in (types | {"mode": mode}).items()),
        ]
    source = ast.parse((Path(__file__).parent / "fusejit" / "_functions.py").read_text(encoding="utf-8"))
    for node in source.body:
        if isinstance(node, ast.FunctionDef) and node.args.kwarg:
            lines += [f"__all__ += [{node.name!r}]\n", *overloads_of(node)]
    Path(sys.argv[2]).write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
