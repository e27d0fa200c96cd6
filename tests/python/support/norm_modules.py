"""Norm modules in the spellings that models use. Released pickles name these classes."""

import torch
from torch import nn
from torch.nn import functional

WIDTH = 16


class Weighted(nn.Module):
    def __init__(self, width=WIDTH, eps=1e-6):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.ones(width)), eps


class RoundingRMSNorm(Weighted):
    """As in Llama."""

    def forward(self, hidden_states):
        wide = hidden_states.to(torch.float32)
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * wide.to(hidden_states.dtype)


class OffsetRMSNorm(Weighted):
    """As in Gemma."""

    def _norm(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)

    def forward(self, x):
        return (self._norm(x.float()) * (1.0 + self.weight.float())).type_as(x)


class UnbiasedLayerNorm(Weighted):
    """As in Cohere's models."""

    def forward(self, hidden_states):
        centered = hidden_states.float() - hidden_states.float().mean(-1, keepdim=True)
        normed = centered / torch.sqrt(centered.pow(2).mean(-1, keepdim=True) + self.eps)
        return (self.weight.float() * normed).to(hidden_states.dtype)


class SwitchedLayerNorm(nn.LayerNorm):
    """As in ConvNeXt."""

    def __init__(self, width=WIDTH, channels_first=False):
        super().__init__(width)
        self.channels_first = channels_first

    def forward(self, x):
        if self.channels_first:
            return functional.layer_norm(x.movedim(1, -1), self.normalized_shape, self.weight, self.bias).movedim(-1, 1)
        return functional.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class GatedRMSNorm(Weighted):
    """As in Qwen3-Next."""

    def forward(self, x, gate):
        return (RoundingRMSNorm.forward(self, x) * functional.silu(gate.float())).to(x.dtype)


class GateFirstRMSNorm(Weighted):
    """As in Mamba2, and with several groups, in Zamba2."""

    def __init__(self, groups=1):
        super().__init__()
        self.groups = groups

    def forward(self, x, gate=None):
        h = x.float() if gate is None else x.float() * functional.silu(gate.float())
        h = h.view(*x.shape[:-1], self.groups, x.shape[-1] // self.groups)
        h = h * torch.rsqrt(h.square().mean(-1, keepdim=True) + self.eps)
        return self.weight * h.view(x.shape).to(x.dtype)


class ChannelLayerNorm(nn.LayerNorm):
    """As in SAM's older code, which moves no axis."""

    def __init__(self):
        super().__init__(WIDTH)

    def forward(self, x):
        centered = x - x.mean(1, keepdim=True)
        normed = centered / (centered.square().mean(1, keepdim=True) + self.eps).sqrt()
        return self.weight[:, None, None] * normed + self.bias[:, None, None]


class ChannelL2Norm(nn.Module):
    """As in Wan's video decoder."""

    def __init__(self, width=WIDTH, spatial_axes=2, bias=False):
        super().__init__()
        self.scale, self.gamma = width**0.5, nn.Parameter(torch.ones(width, *[1] * spatial_axes))
        self.bias = nn.Parameter(torch.zeros_like(self.gamma)) if bias else 0.0

    def forward(self, x):
        return functional.normalize(x.float(), dim=1).to(x.dtype) * self.scale * self.gamma + self.bias


class ClampingRMSNorm(RoundingRMSNorm):
    def forward(self, hidden_states):
        return super().forward(hidden_states.clamp(-60000, 60000))


def randomized(module):
    """With parameters that a norm cannot leave out unnoticed, and no need for gradients."""
    for parameter in module.parameters():
        nn.init.uniform_(parameter, 0.5, 1.5)
    return module.eval().requires_grad_(False)
