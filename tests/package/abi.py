"""Holds libfusejit.so to abi.json: what a program that was linked with its soname relies on.

That is the exported symbols, the layout of each public struct and the value of each enumerator. New ones break no
program, and `--write` records them. Any other change needs a new minor version in CMakeLists.txt first.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

RECORD = Path(__file__).with_name("abi.json")
INCLUDE = Path(__file__).parents[2] / "runtime" / "include"
# Every Spec has the same members, and a template has a layout only once it is used.
UNIT = "#include <fusejit/fusejit.hpp>\nfusejit::Add spec;\n"


@dataclass
class Entry:
    """One of DWARF's entries of debugging information."""

    tag: str
    attributes: dict = field(default_factory=dict)
    children: list = field(default_factory=list)

    @property
    def name(self):
        """Without template arguments, which each compiler spells in its own way."""
        return self.attributes.get("name", "").partition("<")[0]

    def tagged(self, *tags):
        return [child for child in self.children if child.tag in tags]


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def debugging_entries(compiler, include):
    """Of the public headers, by their offsets."""
    flags = ["-std=c++20", "-g", "-fno-eliminate-unused-debug-types", f"-I{include}"]
    flags.append("-fstandalone-debug" if "clang" in output_of(compiler, "--version") else "-femit-class-debug-always")
    with tempfile.TemporaryDirectory() as folder:
        output_of(compiler, *flags, "-x", "c++", "-c", "-", "-o", f"{folder}/headers.o", input=UNIT)
        dump = output_of("readelf", "--debug-dump=info", f"{folder}/headers.o")
    entries, parents = {}, [Entry("file")]
    for line in dump.splitlines():
        if start := re.match(r" <(\d+)><(\w+)>: .*\(DW_TAG_(\w+)\)", line):
            del parents[int(start[1]) + 1 :]
            entry = entries[int(start[2], 16)] = Entry(start[3])
            parents[-1].children.append(entry)
            parents.append(entry)
        elif attribute := re.match(r" +<\w+> +DW_AT_(\w+) *: (?:\(.*?\): )?(.*)", line):
            parents[-1].attributes[attribute[1]] = attribute[2].strip()
    return entries


def type_of(entry, entries):
    """Spelled alike by every compiler. Only a container's first argument counts, since the size shows the rest."""
    if "type" not in entry.attributes:
        return "void"
    found = entries[int(entry.attributes["type"].strip("<>"), 16)]
    if found.tag in ("typedef", "const_type"):
        return type_of(found, entries)
    if found.tag == "pointer_type":
        return type_of(found, entries) + "*"
    if found.tag == "base_type":
        encoding = found.attributes["encoding"].partition("(")[2].rstrip(")").removesuffix(" char")
        return "char" if found.name == "char" else f"{encoding}{8 * int(found.attributes['byte_size'])}"
    arguments = found.tagged("template_type_param") if found.name in ("optional", "array", "span", "vector") else []
    return f"{found.name}<{type_of(arguments[0], entries)}>" if arguments else found.name or found.tag


def layouts(compiler, include):
    entries = debugging_entries(compiler, include)
    facts = {}
    for namespace in (entry for entry in entries.values() if (entry.tag, entry.name) == ("namespace", "fusejit")):
        for enum in namespace.tagged("enumeration_type"):
            facts[f"enum {enum.name}"] = type_of(enum, entries)
            for value in enum.children:
                facts[f"enumerator {enum.name}::{value.name}"] = int(value.attributes["const_value"], 0)
        for struct in namespace.tagged("structure_type", "class_type"):
            if "byte_size" in struct.attributes:
                facts[f"struct {struct.name}"] = [f"{int(struct.attributes['byte_size'], 0)} bytes"] + [
                    f"{int(part.attributes['data_member_location'], 0)}: {type_of(part, entries)} {part.name}".strip()
                    for part in struct.tagged("inheritance", "member")
                    if "data_member_location" in part.attributes
                ]
    return facts


def abi_of(library, compiler, include=INCLUDE):
    soname = re.search(r"\(SONAME\).*\[(.*)\]", output_of("readelf", "--dynamic", library))[1]
    names = output_of("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library)
    return {"soname": soname, **layouts(compiler, include), **{f"symbol {name}": True for name in names.splitlines()}}


def breaks(recorded, found):
    """What a program that relies on `recorded` would load and not find as it expects."""
    if recorded["soname"] != found["soname"]:
        return []
    return [name for name, fact in recorded.items() if found.get(name) != fact]


def argument_parser():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the built libfusejit.so")
    parser.add_argument("--compiler", default="c++")
    return parser


def main():
    parser = argument_parser()
    parser.add_argument("--write", action="store_true", help="update abi.json, unless that would hide a break")
    arguments = parser.parse_args()
    recorded, found = json.loads(RECORD.read_text()), abi_of(arguments.library, arguments.compiler)
    if broken := breaks(recorded, found):
        sys.exit(
            "\n".join(f"changed or gone: {name}" for name in broken)
            + f"\nThat breaks programs linked with {found['soname']}. Raise the minor version, and then use --write."
        )
    if arguments.write:
        RECORD.write_text(json.dumps(found, indent=1, sort_keys=True) + "\n")
    elif found != recorded:
        sys.exit(f"No program breaks, but {RECORD.name} is behind. Run {__file__} {arguments.library} --write")


if __name__ == "__main__":
    main()
