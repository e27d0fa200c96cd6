"""Rotations, caches and dead rows under torch.compile and torch.export."""

import io

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import fusejit
import fusejit.torch

from support.attention_cases import (
    BLOCKS,
    CACHE_ELEMENTS,
    CACHE_LAYOUTS,
    HEAD,
    HEADS,
    MAX_POSITION,
    PAGE,
    assert_accurate,
    paged_results,
    projection,
    rms,
    rms_rstd,
    split_heads,
    tables,
)

pytestmark = pytest.mark.filterwarnings("ignore")
LAYOUT = "pages interleaved"


class Attention(nn.Module):
    """What comes before the attention itself. Both caches are views of one buffer."""

    def __init__(self, device, in_place=False):
        super().__init__()
        self.in_place = in_place
        cos, sin = tables(MAX_POSITION, HEAD // 2, device=device)
        self.register_buffer("table", torch.cat([cos, sin], -1))
        self.register_buffer("buffer", torch.randn(CACHE_ELEMENTS, device=device))

    def forward(self, packed, positions, slots):
        q, k, v = split_heads(packed * 2)
        (cos, sin), (k_cache, v_cache) = self.table.chunk(2, -1), CACHE_LAYOUTS[LAYOUT](self.buffer)
        angles = {"cos": cos, "sin": sin, "positions": positions, "rope": {"style": "half"}}
        caches = {"k_cache": k_cache, "v_cache": v_cache, "slots": slots}
        return fusejit.qkv(q, k, v, y=q if self.in_place else None, **angles, **caches) + 1


def step_inputs(tokens, device):
    slots = torch.randperm(BLOCKS * PAGE, device=device)[:tokens] - 1
    return projection(tokens, device=device), torch.randint(MAX_POSITION, (tokens,), device=device), slots


def check_step(step, module, tokens, device):
    packed, positions, slots = step_inputs(tokens, device)
    y, buffer = paged_results(packed * 2, *module.table.chunk(2, -1), positions, slots, module.buffer, LAYOUT)
    assert_accurate(step(packed, positions, slots), y + 1)
    assert_accurate(module.buffer, buffer)


def compiled(function, backend="aot_eager", **settings):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True, **settings)


@pytest.mark.parametrize("in_place", [False, True])
def test_one_compiled_graph_writes_the_caches_for_any_number_of_tokens(in_place, device):
    module, backend = Attention(device, in_place), CompileCounterWithBackend("aot_eager")
    step = compiled(module, backend, dynamic=True)
    for tokens in (5, 7, 2):
        check_step(step, module, tokens, device)
    assert backend.frame_count == 1


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_writes_its_caches(strict, device):
    tokens = {0: torch.export.Dim("tokens", max=BLOCKS * PAGE)}
    program = torch.export.export(Attention(device), step_inputs(5, device), dynamic_shapes=[tokens] * 3, strict=strict)
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    module = torch.export.load(file).module()
    for count in (3, 7):
        check_step(module, module, count, device)


@pytest.mark.gpu
@pytest.mark.parametrize(("in_place", "mode"), [(False, "default"), (True, "reduce-overhead")])
def test_inductor_copies_no_cache(in_place, mode):
    module = Attention("cuda", in_place)
    step = compiled(module, "inductor", mode=mode, dynamic=True)
    seen, launch = set(), fusejit._calls.launch

    def note_storage(kind, arguments):
        seen.update(arguments[name].untyped_storage().data_ptr() for name in ("k_cache", "v_cache"))
        return launch(kind, arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fusejit._calls, "launch", note_storage)
        for tokens in (5, 5, 5, 7):
            check_step(step, module, tokens, "cuda")
    assert seen == {module.buffer.data_ptr()}


@pytest.mark.parametrize("trace", ["aot_eager", "export", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_dead_rows_of_a_given_output_keep_their_contents(trace, device):
    class Experts(nn.Module):
        def forward(self, x, counts, y):
            return fusejit.rms_norm(x, row_counts=counts, y=y, outputs=["rstd"])[1]

    def inputs(rows):
        counts = torch.tensor([2, 0, 9], device=device, dtype=torch.int32)
        return torch.randn(3, rows, HEAD, device=device), counts, torch.full((3, rows, HEAD), 7.0, device=device)

    if trace == "export":
        rows = {1: torch.export.Dim("rows", max=64)}
        traced = torch.export.export(Experts(), inputs(4), dynamic_shapes=[rows, None, rows], strict=False).module()
    else:
        traced = compiled(Experts(), trace, dynamic=True)
    for x, counts, y in (inputs(4), inputs(6)):
        live = torch.arange(x.shape[1], device=device) < counts[:, None]
        x[~live] = torch.nan
        rstd = traced(x, counts, y)
        assert_accurate(y, rms(x).where(live[..., None], 7))
        assert_accurate(rstd[live], rms_rstd(x[live]))


def test_the_other_steps_compile_to_the_eager_bits(device):
    def steps(packed, image, weight, cos, sin, limit):
        q, k, v = split_heads(packed)
        first, second = weight[0], weight[1]
        return (
            *fusejit.qkv(q, k, weight=first, k_weight=second, cos=cos, sin=sin, rope={"style": "half"}),
            fusejit.rope(q.transpose(0, 1), cos.transpose(0, 1), sin.transpose(0, 1), "half"),
            fusejit.silu(v, gate=k, gate_limit=limit),
            fusejit.rms_norm(q, weight, gate=q, activation="silu", gate_before_norm=True, per_head_params=True),
            fusejit.rms_norm(q.bfloat16(), first.half(), y_dtype=torch.float32),
            fusejit.layer_norm(image, first, second, axis=1),
            fusejit.layer_norm(image.contiguous(memory_format=torch.channels_last), first, second, axis=1),
        )

    traced = compiled(steps, dynamic=True)
    for tokens in (5, 7):
        image, weight = torch.randn(2, HEAD, tokens, 3, device=device), torch.randn(HEADS, HEAD, device=device)
        inputs = projection(tokens, device=device), image, weight, *tables(tokens, 1, HEAD // 2, device=device), 0.5
        for got, want in zip(traced(*inputs), steps(*inputs), strict=True):
            assert (got.dtype, got.stride()) == (want.dtype, want.stride())
            assert torch.equal(got, want)


def test_traced_keys_come_beside_a_cache_and_caches_may_not_overlap():
    def call(packed, slots, k_cache, v_cache):
        return fusejit.qkv(*split_heads(packed), slots=slots, k_cache=k_cache, v_cache=v_cache, outputs=["k_out"])

    packed, _, slots = step_inputs(5, "meta")
    caches = CACHE_LAYOUTS[LAYOUT](torch.empty(CACHE_ELEMENTS, device="meta", dtype=torch.float8_e5m2))
    y, k_out = compiled(call)(packed, slots, *(cache.clone() for cache in caches))
    assert [y.shape, k_out.shape] == [part.shape for part in split_heads(packed)[:2]]
    with pytest.raises(Exception, match="k_cache overlaps v_cache"):
        compiled(call)(packed, slots, caches[0], caches[0])
