import enum
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol, TypedDict, TypeVar, overload

from typing_extensions import TypeAlias, Unpack

__version__: str

class Array(Protocol):
    """A NumPy array or a torch tensor."""

    @property
    def ndim(self) -> int: ...
    def tolist(self) -> Any: ...

_A = TypeVar("_A", bound=Array)
_Integers: TypeAlias = Sequence[int] | Array
_Reals: TypeAlias = Sequence[float] | Array

class _Options(TypedDict, total=False):
    scale: float | None
    causal: bool
    align: Literal["top_left", "bottom_right"] | int | _Integers | None
    window: tuple[int | None, int | None] | None
    mask: Array | None
    softcap: float | None
    alibi_slopes: _Reals | None
    sinks: _Reals | None
    kv_lens: _Integers | None
    precision: str
    out: Array | None

class _CallOptions(_Options, total=False):
    context: Context | None

class CacheFullError(RuntimeError): ...

class DType(enum.Enum):
    float32 = 0
    bfloat16 = 1
    float16 = 2
    bool = 3

class TargetInfo:
    name: str
    description: str
    usable: bool
    reason: str

class Context:
    def __init__(
        self, threads: int | None = None, target: str | None = None, backend: str = "highway"
    ) -> None: ...
    @property
    def threads(self) -> int: ...
    @property
    def target(self) -> str: ...
    @property
    def backend(self) -> str: ...

def cpu_name() -> str: ...
def targets() -> list[str]: ...
def all_targets() -> list[TargetInfo]: ...
def context_on_torch_threads(parallel_for: int | None, threads: int, /) -> Context: ...
def same_bytes(parallel_for: int | None, first: int, second: int, size: int, /) -> bool: ...
def gemm(
    a: _A,
    b: Array,
    *,
    alpha: float = 1,
    beta: float = 0,
    bias: Array | None = None,
    out: _A | None = None,
    context: Context | None = None,
) -> _A: ...
def softmax(
    x: _A,
    axis: int = -1,
    *,
    log: bool = False,
    out: _A | None = None,
    context: Context | None = None,
) -> _A: ...
@overload
def attention(
    q: _A,
    k: Array,
    v: Array,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[_CallOptions],
) -> _A: ...
@overload
def attention(
    q: _A, k: Array, v: Array, *, return_lse: Literal[True], **options: Unpack[_CallOptions]
) -> tuple[_A, _A]: ...
@overload
def attention_varlen(
    q: _A,
    k: Array,
    v: Array,
    q_starts: _Integers,
    kv_starts: _Integers,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[_CallOptions],
) -> _A: ...
@overload
def attention_varlen(
    q: _A,
    k: Array,
    v: Array,
    q_starts: _Integers,
    kv_starts: _Integers,
    *,
    return_lse: Literal[True],
    **options: Unpack[_CallOptions],
) -> tuple[_A, _A]: ...
@overload
def attention_paged(
    q: _A,
    k: Array,
    v: Array,
    block_table: Sequence[Sequence[int]] | Array,
    q_starts: _Integers,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[_CallOptions],
) -> _A: ...
@overload
def attention_paged(
    q: _A,
    k: Array,
    v: Array,
    block_table: Sequence[Sequence[int]] | Array,
    q_starts: _Integers,
    *,
    return_lse: Literal[True],
    **options: Unpack[_CallOptions],
) -> tuple[_A, _A]: ...
def attention_like_q(q: _A, k: Array, v: Array, /, **options: Unpack[_Options]) -> _A: ...
def merge(
    outputs: Iterable[_A],
    lses: Iterable[Array],
    *,
    out: _A | None = None,
    context: Context | None = None,
) -> tuple[_A, _A]: ...

class Linear:
    def __init__(
        self, weight: Array, bias: Array | None = None, *, context: Context | None = None
    ) -> None: ...
    def __call__(self, x: _A, *, out: _A | None = None) -> _A: ...
    @property
    def in_features(self) -> int: ...
    @property
    def out_features(self) -> int: ...

class SelfAttention:
    def __init__(
        self,
        query: Array,
        key: Array,
        value: Array,
        query_bias: Array | None = None,
        key_bias: Array | None = None,
        value_bias: Array | None = None,
        *,
        heads: int = 1,
        context: Context | None = None,
    ) -> None: ...
    @overload
    def __call__(
        self, x: _A, *, return_lse: Literal[False] = False, **options: Unpack[_Options]
    ) -> _A: ...
    @overload
    def __call__(
        self, x: _A, *, return_lse: Literal[True], **options: Unpack[_Options]
    ) -> tuple[_A, _A]: ...
    @property
    def hidden(self) -> int: ...
    @property
    def heads(self) -> int: ...

class KVCache:
    def __init__(
        self,
        pages: int,
        kv_heads: int,
        dim: int,
        page_size: int,
        v_dim: int | None,
        dtype: DType,
        context: Context,
        /,
    ) -> None: ...
    def add_sequence(self) -> int: ...
    def fork(self, sequence: int) -> int: ...
    def truncate(self, sequence: int, length: int) -> None: ...
    def free(self, sequence: int) -> None: ...
    def length(self, sequence: int) -> int: ...
    @property
    def free_pages(self) -> int: ...
    def append(self, sequences: _Integers, starts: _Integers, k: Array, v: Array) -> None: ...
    @overload
    def attend(
        self,
        sequences: _Integers,
        q_starts: _Integers,
        q: _A,
        *,
        return_lse: Literal[False] = False,
        **options: Unpack[_Options],
    ) -> _A: ...
    @overload
    def attend(
        self,
        sequences: _Integers,
        q_starts: _Integers,
        q: _A,
        *,
        return_lse: Literal[True],
        **options: Unpack[_Options],
    ) -> tuple[_A, _A]: ...
