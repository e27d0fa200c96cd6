"""Whether PyTorch is recording ops, in which case a launch by DLPack would be left out of the record.

torch.compile traces these functions. They must not read sys.modules, since the compiler imports more while it goes
through that dict.
"""


def is_pytorchs(tensor: object) -> bool:
    """By an attribute that only PyTorch's tensors have, so that other libraries' users never import PyTorch."""
    return hasattr(type(tensor), "is_mkldnn")


def is_compiling(x: object) -> bool:
    if not is_pytorchs(x):
        return False
    import torch

    return torch.compiler.is_dynamo_compiling()


def is_tracing(x: object) -> bool:
    if not is_pytorchs(x):
        return False
    if is_compiling(x):
        return True
    from fusejit._interop.torch_state import is_traced_op_by_op

    return is_traced_op_by_op()
