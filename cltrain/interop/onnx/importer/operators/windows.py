"""What convolution and pooling share. The engine slides over two axes: a sequence is an image's one row."""

from collections.abc import Sequence

from cltrain.engine import Tensor
from cltrain.engine.graph.spatial import Pair, Window
from cltrain.errors import ShapeError
from cltrain.interop.onnx.importer.values import Laid, Value, channels_last, tensor_of

Sizes = Sequence[int] | None


def as_images(x: Value) -> Tensor:
    if x.ndim not in (3, 4):
        raise ShapeError("expected a sequence or an image; convolutions over three axes are not supported")
    tensor = tensor_of(x, channels_last(x.ndim))
    return tensor if x.ndim == 4 else tensor[:, None]


def from_images(y: Tensor, rank: int) -> Laid:
    return Laid(y if rank == 4 else y[:, 0], channels_last(rank))


def pair(sizes: Sizes, rank: int, neutral: int) -> Pair:
    if sizes and len(sizes) != rank - 2:
        raise ShapeError(f"expected a size for each of {rank - 2} axes, found {list(sizes)}")
    first, second = (neutral, neutral, *(sizes or ()))[-2:]
    return first, second


def window_of(rank: int, size: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes) -> Window:
    before, after = (
        pair(pads and part, rank, 0) for part in ((pads or ())[: rank - 2], (pads or ())[rank - 2 :])
    )
    padding = (before[0], after[0]), (before[1], after[1])
    return Window(pair(size, rank, 1), pair(strides, rank, 1), padding, pair(dilations, rank, 1))


def halves(total: int, auto_pad: str) -> Pair:
    """SAME_UPPER puts an odd pixel at the end."""
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def auto_padded(window: Window, images: Tensor, auto_pad: str) -> Window:
    if auto_pad in ("NOTSET", "VALID", ""):
        return window
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ShapeError(f"auto_pad cannot be '{auto_pad}'")
    rows, columns = (
        halves(max((length - 1) // stride * stride + window.span(axis) - length, 0), auto_pad)
        for axis, (length, stride) in enumerate(zip(images.shape[1:3], window.strides, strict=True))
    )
    return Window(window.size, window.strides, (rows, columns), window.dilation)
