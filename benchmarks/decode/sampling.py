"""`sample` under several settings, against PyTorch's argmax and the ops that transformers samples with."""

import functools
from typing import NamedTuple

import torch

import fusejit
from benchmarks import timing


class Case(NamedTuple):
    rows: int
    vocabulary: int
    dtype: str


class Settings(NamedTuple):
    temperature: float = 1
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0


CASES = [
    *(Case(rows, 151936, dtype) for dtype in ("bfloat16", "float32") for rows in (1, 8, 64, 256)),
    *(Case(rows, 50257, "float16") for rows in (1, 64)),
    *(Case(rows, 262144, "bfloat16") for rows in (1, 64)),
]
_USUAL = Settings(0.7, top_k=50, top_p=0.9)
SETTINGS = {
    "top-k 50, top-p": _USUAL,
    "temperature": Settings(0.7),
    "min-p": Settings(0.7, min_p=0.05),
    "top-p": Settings(0.7, top_p=0.9),
    "top-k 1000, top-p": Settings(0.7, top_k=1000, top_p=0.9),
}
_SPREAD = 2  # of the logits. So small a spread leaves nearly every token a weight, which is the slow case
_MOST_ERROR = 1e-3  # of the running sum, which a token on the edge of top-p may move


def _probabilities(x: torch.Tensor, settings: Settings) -> torch.Tensor:
    """In float64, after the settings."""
    scores = x.double() / settings.temperature
    ranked = scores.sort(descending=True).values
    ranked = ranked.where(ranked >= ranked[:, settings.top_k - 1, None], -torch.inf)  # 0 picks the last
    shares = ranked.softmax(-1)
    kept = (shares.cumsum(-1) - shares < settings.top_p) & (shares >= settings.min_p * shares[:, :1]) & (shares > 0)
    return scores.where(scores >= ranked.where(kept, torch.inf).amin(-1, keepdim=True), -torch.inf).softmax(-1)


def _require_drawn(name: str, tokens: torch.Tensor, probabilities: torch.Tensor, uniform: torch.Tensor) -> None:
    own, end = (each.gather(1, tokens[:, None])[:, 0] for each in (probabilities, probabilities.cumsum(-1)))
    if not ((own > 0) & (uniform > end - own - _MOST_ERROR) & (uniform < end + _MOST_ERROR)).all():
        raise RuntimeError(f"a token of {name} is not where the running sum passes its number")


def _by_fusejit(uniform: torch.Tensor, settings: Settings, x: torch.Tensor) -> torch.Tensor:
    tokens: torch.Tensor = fusejit.sample(x, uniform, **settings._asdict())
    return tokens


def _by_pytorch(x: torch.Tensor) -> torch.Tensor:
    """transformers' processors for the usual settings, and the draw that `multinomial` makes after its checks."""
    scores = x.float() / _USUAL.temperature
    scores = scores.masked_fill(scores < scores.topk(_USUAL.top_k).values[:, -1:], -torch.inf)
    ranked, order = scores.sort()
    dropped = ranked.softmax(-1).cumsum(-1) <= 1 - _USUAL.top_p
    probabilities = scores.masked_fill(dropped.scatter(1, order, dropped), -torch.inf).softmax(-1)
    return (probabilities / torch.empty_like(probabilities).exponential_()).argmax(-1)


def time_case(case: Case, bytes_per_us: float, *, peers: bool = True) -> dict[str, float]:
    random = functools.partial(torch.randn, case.rows, case.vocabulary, device="cuda")
    dtype = getattr(torch, case.dtype)
    moved = case.rows * case.vocabulary * dtype.itemsize
    sets = [random().mul_(_SPREAD).to(dtype) for _ in range(timing.set_count(moved))]
    uniform = torch.rand(case.rows, device="cuda")

    times = {"floor": moved / bytes_per_us}
    argmax = functools.partial(fusejit.sample, temperature=0)
    argmax(sets[0])  # no capture should hold a compile
    times["argmax"], tokens = timing.median_time(argmax, sets)
    if not torch.equal(tokens, sets[0].argmax(-1)):
        raise RuntimeError("the argmax is not PyTorch's")
    for name, settings in SETTINGS.items():
        draw = functools.partial(_by_fusejit, uniform, settings)
        draw(sets[0])
        times[name], tokens = timing.median_time(draw, sets)
        _require_drawn(name, tokens, _probabilities(sets[0], settings), uniform)
    if peers:
        times["PyTorch: argmax"], _ = timing.median_time(functools.partial(torch.argmax, dim=-1), sets)
        times["PyTorch: top-k 50, top-p"], _ = timing.median_time(_by_pytorch, sets[:8])
    return times
