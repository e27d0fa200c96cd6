"""The modules that stored files name, which lead to today's code. New pickles have the same names."""

import sys

from torch import nn

from fusejit.torch._ops import sites
from fusejit.torch._patch import modules, swap


def _blank(original: type[nn.Module], formula: object) -> nn.Module:
    """Pickles of version 1 name this function. Their formula is not used, since loading proves the formula again."""
    return swap.revive(original, 1)


# Inductor's caches hold code that calls `_sites`, and pickled models name the others.
for _name, _module in {"_sites": sites, "_foreign": sys.modules[__name__], "_modules": modules, "_swap": swap}.items():
    sys.modules[f"fusejit.torch.{_name}"] = _module
    setattr(sys.modules["fusejit.torch"], _name, _module)
swap.revive.__module__ = "fusejit.torch._swap"
for _drop_in in modules.DROP_INS:
    _drop_in.__module__ = "fusejit.torch._modules"
