"""Changes a copy of the public headers, and checks that abi.py tells the breaks from the additions."""

import shutil
import tempfile
from pathlib import Path

import abi

# A header, a piece of it and what replaces that piece, and what must then be reported.
CHANGES = [
    ("op.hpp", "  Tensor v_cache{};", "  Tensor v_cache{};\n  Tensor gain{};", "struct LaunchArgs"),
    ("spec.hpp", "  bool pdl = true;", "  bool pdl = true;\n  bool in_padding = false;", "struct Spec"),
    ("spec.hpp", "  int pack_size = 0;", "  float pack_size = 0;", "struct LaunchPins"),
    ("spec.hpp", "{ even, away }", "{ even, odd, away }", "enumerator Rounding::away"),
    ("spec.hpp", "{ ceil, floor }", "{ ceil, floor, nearest }", None),
    ("op.hpp", "struct NamedScalar {", "struct Added {\n  int value;\n};\nstruct NamedScalar {", None),
]


def main():
    arguments = abi.argument_parser().parse_args()
    before = abi.abi_of(arguments.library, arguments.compiler)
    with tempfile.TemporaryDirectory() as folder:
        include = Path(shutil.copytree(abi.INCLUDE, Path(folder, "include")))
        for name, old, new, _ in CHANGES:
            header = include / "fusejit" / name
            assert old in header.read_text(), old
            header.write_text(header.read_text().replace(old, new))
        after = abi.abi_of(arguments.library, arguments.compiler, include)
    del after["symbol fusejit::primary_context(int)"]

    wanted = {report for *_, report in CHANGES if report} | {"symbol fusejit::primary_context(int)"}
    assert set(abi.breaks(before, after)) == wanted, abi.breaks(before, after)
    assert abi.breaks(before, {**after, "soname": "libfusejit.so.9.9"}) == []


if __name__ == "__main__":
    main()
