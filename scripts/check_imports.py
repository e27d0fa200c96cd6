"""Fails if the Python package has an import cycle, or names something private of PyTorch's in more than one file.

An import inside a function counts like any other. Within fusejit.torch, folders may not form a cycle either.
"""

import ast
import graphlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1] / "python"
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "fusejit").rglob("*.py*")
    if path.suffix == ".py" or path.name == "_native.pyi"
}
PRIVATE = re.compile(r"torch(\.\w+)*\._(?!_)")
WITH_PRIVATE_NAMES = "fusejit._interop.torch_private"


def names_in(tree: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each dotted name, and whether the file imports it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + each.name, True) for each in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node), False


def main() -> None:
    needs = defaultdict[str, set[str]](set)
    for module, path in FILES.items():
        for name, is_imported in names_in(ast.parse(path.read_text())):
            if PRIVATE.match(name) and module != WITH_PRIVATE_NAMES:
                sys.exit(f"{path} names {name}; look it up in {WITH_PRIVATE_NAMES}")
            if is_imported and name.startswith("fusejit"):
                imported = name if name in FILES else name.rpartition(".")[0]
                needs[module].add(imported)
                parts = [module.split("."), imported.split(".")]
                if (shared := len(os.path.commonprefix(parts))) > 1 and all(len(each) > shared for each in parts):
                    importer, other = (".".join(each[: shared + 1]) + "/" for each in parts)
                    needs[importer].add(other)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        sys.exit("an import cycle: " + " imports ".join(reversed(error.args[1])))


if __name__ == "__main__":
    main()
