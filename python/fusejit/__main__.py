"""The fusejit command."""

import os
import sys
from pathlib import Path

from fusejit import _native, _nvrtc


def main() -> None:
    if not os.environ.get("FUSEJIT_NVRTC") and (library := _nvrtc.find_in_wheels()):
        os.environ["FUSEJIT_NVRTC"] = str(library)
    os.execv(Path(_native.__file__).parent / "bin" / "fusejit", ["fusejit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
