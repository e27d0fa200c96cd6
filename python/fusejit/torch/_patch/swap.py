"""Giving one module a fused class, and taking it back."""

import copyreg
import dataclasses
import functools
import warnings
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from fusejit.torch._patch.foreign import formula_of
from fusejit.torch._patch.formula import Formula
from fusejit.torch._patch.fused import PATCH_MARK, PICKLE_VERSION, Fused, check_pickle_version, fused_forward
from fusejit.torch._patch.modules import DROP_INS
from fusejit.torch._patch.symbolic import DependsOnDevice
from fusejit.torch._patch.usage import TALLY, Tally
from fusejit.torch._recognize.algebra import Unproven

_OWN_CODE = "leave it to PyTorch, or call fusejit's functions in its forward()"
_fused_classes: dict[tuple[object, ...], type[Fused]] = {}


def _fused_class(original: type[nn.Module], formula: Formula) -> type[Fused]:
    key = (original, *(getattr(formula, field.name) for field in dataclasses.fields(formula) if field.compare))
    if key not in _fused_classes:
        members = {
            "fusejit_formula": formula,
            "fusejit_original": original,
            "forward": fused_forward(original),
            "__jit_ignored_attributes__": (
                *Fused.__jit_ignored_attributes__,
                *getattr(original, "__jit_ignored_attributes__", ()),
            ),
            "__module__": __name__,
        }
        _fused_classes[key] = type(f"Fused{original.__name__}", (Fused, original), members)
        copyreg.pickle(_fused_classes[key], _reduce)
    return _fused_classes[key]


def _replacement(module: nn.Module) -> type[Fused] | str:
    original = type(module)
    name = original.__name__
    if parametrize.is_parametrized(module):
        return f"{name} has a parametrization; remove it, or patch the model before it is registered"
    if original.__reduce__ is not object.__reduce__ or original.__reduce_ex__ is not object.__reduce_ex__:
        return f"{name} has a __reduce__ of its own, which a swap would bypass; {_OWN_CODE}"
    for drop_in in DROP_INS:
        if original is drop_in.fusejit_original:
            return drop_in
        if isinstance(module, drop_in.fusejit_original) and original.forward is drop_in.fusejit_formula.forward:
            return _fused_class(original, drop_in.fusejit_formula)
    if isinstance(module, nn.GroupNorm):
        return f"{name} is a group norm with a forward() of its own; {_OWN_CODE}"
    try:
        return _fused_class(original, formula_of(module))
    except DependsOnDevice as cause:
        return f"{name} {cause}; move the model to the GPU before you patch it"
    except Unproven as cause:
        return f"{name} {cause}; {_OWN_CODE}"


def swap(module: nn.Module) -> str | None:
    """Changes the module's class, or else nothing at all, and then returns the reason."""
    original = type(module)
    try:
        replacement = _replacement(module)
        if isinstance(replacement, str):
            return replacement
        object.__setattr__(module, "__class__", replacement)
    except Exception as error:  # a class may refuse to be read, subclassed or replaced in any way
        return f"{original.__name__} cannot be swapped ({type(error).__name__}: {error}); {_OWN_CODE}"
    vars(module).update({PATCH_MARK: original.__module__, TALLY: Tally()})
    return None


def is_swapped(module: nn.Module) -> bool:
    """Whether the module's present class comes from swap()."""
    return PATCH_MARK in vars(module) if type(module) in DROP_INS else type(module).__module__ == __name__


def restore(module: Fused) -> None:
    object.__setattr__(module, "__class__", module.fusejit_original)
    for name in (PATCH_MARK, TALLY):
        vars(module).pop(name, None)


@functools.cache
def _loading_class(original: type[nn.Module]) -> type[nn.Module]:
    def set_state(module: nn.Module, state: Any) -> None:
        object.__setattr__(module, "__class__", original)
        module.__setstate__(state)
        if reason := swap(module):
            warnings.warn(f"a copied or loaded module is no longer patched: {reason}", stacklevel=1)

    return type(original.__name__, (original,), {"__setstate__": set_state})


def revive(original: type[nn.Module], version: int) -> nn.Module:
    """Loads a pickled module. Its class may have changed since, so its formula is proved again."""
    check_pickle_version(version)
    return object.__new__(_loading_class(original))  # type: ignore[arg-type]


def _reduce(module: Fused) -> Any:
    """A pickle or a copy of a swapped module holds the original class and its state, and is swapped when loaded."""
    if is_swapped(module):
        return revive, (module.fusejit_original, PICKLE_VERSION), module.__getstate__()
    return module.__reduce_ex__(2)


for _drop_in in DROP_INS:
    copyreg.pickle(_drop_in, _reduce)
