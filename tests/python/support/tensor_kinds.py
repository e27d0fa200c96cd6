"""Tensors that are not simply memory. Each function makes one with the values of a plain tensor."""

import torch
from torch.distributed import _functional_collectives, device_mesh
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only


class Tagged(torch.Tensor):
    """PyTorch's ops return this subclass when they are given one."""


class Halved(torch.Tensor):
    """Stores x / 2. Only __torch_function__ doubles the values again, so a kernel would read them wrong."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            args, kwargs = tree_map_only(cls, lambda x: x.as_subclass(torch.Tensor) * 2, (args, kwargs or {}))
            return function(*args, **kwargs)


def tagged(x):
    return x.as_subclass(Tagged)


def halved(x):
    return (x / 2).as_subclass(Halved)


def negated(x):
    return torch._neg_view(-x)


def imaginary(x):
    return torch.complex(x, -x).conj().imag


def pending(x):
    """A slice of a collective that may still be running: a tensor with an offset, and no memory of its own."""
    return _functional_collectives.all_reduce(torch.stack([x, x]), "sum", torch.distributed.group.WORLD)[1]


def distributed(x):
    return DTensor.from_local(x, device_mesh.DeviceMesh.from_group(torch.distributed.group.WORLD, x.device.type))


def nested(x):
    return torch.nested.nested_tensor(list(x))


def jagged(x):
    return torch.nested.nested_tensor(list(x), layout=torch.jagged)


def freed(x):
    """As FSDP leaves a parameter between its uses."""
    both = torch.stack([x, x])
    second = both[1]
    both.untyped_storage().resize_(0)
    return second
