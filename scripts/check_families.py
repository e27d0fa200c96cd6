"""Fails if C++ code outside a family's folders tests for one of its kinds of op, or includes one of its files."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
LIST = ROOT / "runtime" / "ops" / "families.hpp"
FOLDERS = ("runtime", "tools", "kernel_templates", "python/bindings")


def faults_about(family: str) -> Iterator[str]:
    tables = (LIST.parent / family / "tables.hpp").read_text(encoding="utf-8")
    kinds = "|".join(re.findall(r"ROW\((\w+)\)", re.findall(r"FUSEJIT_KINDS_OF_\w+\(ROW\)(.*)", tables)[0]))
    test = re.compile(rf"([=!]= |case )OpKind::({kinds})\b|#include .*ops/{family}/|\b{family}::")
    for path in (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.[ch][pu][ph]")):
        if path != LIST and f"/ops/{family}/" not in path.as_posix():
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
                if test.search(line):
                    yield f"{path.relative_to(ROOT)}:{number}: only the folders of {family} may know of that family"


if __name__ == "__main__":
    families = re.findall(r"FAMILY\((\w+), __VA_ARGS__", LIST.read_text(encoding="utf-8"))
    sys.exit("\n".join(fault for family in families for fault in faults_about(family)) or None)
