"""Deployments, prewarming and runtimes with settings of their own."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, NamedTuple, TypeAlias

from fusejit import _native
from fusejit._default import choose_nvrtc, default_runtime
from fusejit._op import Op, to_json

Path: TypeAlias = str | PathLike[str]


class Counters(NamedTuple):
    """Where a runtime's kernels came from. An op has up to five."""

    memory_hits: int
    disk_hits: int
    compiles: int
    compile_seconds: float


class PrewarmReport(NamedTuple):
    kernels: int
    compiled: int
    cached: int
    missing: list[str]  # with `check`: for each missing kernel, its op and the cause


class Deployment(Mapping[str, Op]):
    """The built-in ops of a config, by name."""

    def __init__(self, calls: dict[str, _native.PreparedCall]) -> None:
        self._ops = {name: Op._wrap(prepared) for name, prepared in calls.items()}

    def __getitem__(self, name: str) -> Op:
        return self._ops[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ops)

    def __len__(self) -> int:
        return len(self._ops)


class Runtime:
    """Makes ops. What is set here wins over the environment, which wins over a config."""

    def __init__(
        self,
        *,
        cache_dir: Path | None = None,
        read_only_dirs: Sequence[Path] | None = None,
        max_bytes: int | None = None,
        on_miss: Literal["compile", "fail"] | None = None,
        tuning: Path | None = None,
    ) -> None:
        if on_miss not in (None, "compile", "fail"):
            raise _native.ConfigError(f"on_miss is {on_miss!r}; it should be 'compile' or 'fail'")
        may_compile = None if on_miss is None else on_miss == "compile"
        choose_nvrtc()
        self._native = _native.Runtime(cache_dir, read_only_dirs, max_bytes, may_compile, tuning)

    def create(self, entry: Mapping[str, Any], *, device: int | None = None) -> Op:
        return Op._wrap(self._native.create(to_json(entry), device))

    def load(self, config: Path, *, device: int | None = None) -> Deployment:
        """Checks the whole config, then creates its ops in parallel."""
        return Deployment(self._native.load(config, device))

    def prewarm(
        self, config: Path, *, targets: Sequence[str] = (), jobs: int = 0, check: bool = False
    ) -> PrewarmReport:
        """Fills the disk cache. With named targets it needs no GPU."""
        return PrewarmReport(*self._native.prewarm(config, targets, jobs, check))

    def counters(self) -> Counters:
        return Counters(*self._native.counters())


def _default() -> Runtime:
    runtime = Runtime.__new__(Runtime)
    runtime._native = default_runtime()
    return runtime


def load(config: Path, *, device: int | None = None) -> Deployment:
    """Runtime.load() of the default runtime."""
    return _default().load(config, device=device)


def prewarm(config: Path, *, targets: Sequence[str] = (), jobs: int = 0, check: bool = False) -> PrewarmReport:
    """Runtime.prewarm() of the default runtime."""
    return _default().prewarm(config, targets=targets, jobs=jobs, check=check)


def counters() -> Counters:
    """Of the default runtime, which Op, the functions and fusejit.torch use."""
    return _default().counters()
