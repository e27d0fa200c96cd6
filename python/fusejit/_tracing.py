"""Whether PyTorch is recording ops, in which case a launch by DLPack would be left out of the record.

torch.compile traces these functions. They must not read sys.modules, which it would go through while it imports more.
"""


def is_pytorchs(tensor: object) -> bool:
    """By an attribute that only its tensors have, so that other libraries' users never import it."""
    return hasattr(type(tensor), "is_mkldnn")


def is_compiling(x: object) -> bool:
    if not is_pytorchs(x):
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()


def is_tracing(x: object) -> bool:
    if not is_pytorchs(x):
        return False
    import torch

    return bool(is_compiling(x) or torch._C._is_tracing() or torch._C._len_torch_dispatch_stack())
