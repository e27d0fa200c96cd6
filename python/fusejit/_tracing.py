"""Whether PyTorch is recording ops, in which case a launch by DLPack would be left out of the record."""

import sys


def is_tracing() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(
        torch.compiler.is_dynamo_compiling() or torch._C._is_tracing() or torch._C._len_torch_dispatch_stack()
    )
