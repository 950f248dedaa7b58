"""Products of matrices."""

from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.rules import Call, operator
from cltrain.interop.onnx.importer.values import Laid, Value, tensor_of


@operator("MatMul")
def matmul(call: Call, a: Value, b: Value) -> Value:
    left, right = tensor_of(a), tensor_of(b)
    if left.dtype != "float32":
        raise ShapeError("products of integers are not supported")
    return Laid.plain((left @ right[:, None])[..., 0] if right.ndim == 1 else left @ right)


@operator("Gemm")
def gemm(
    call: Call,
    a: Value,
    b: Value,
    c: Value | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = (tensor_of(a).mT if transA and a.ndim > 1 else tensor_of(a)) @ tensor_of(
        b, (1, 0) if transB else (0, 1)
    )
    y = y if alpha == 1 else y * alpha
    if c is not None and beta:
        y = y + (tensor_of(c) if beta == 1 else tensor_of(c) * beta)
    return Laid.plain(y)
