"""What losses and metrics are computed from."""

from dataclasses import dataclass

from cltrain.engine import Tensor, full, where
from cltrain.engine.graph.dtypes import Shape
from cltrain.errors import ShapeError
from cltrain.nn.layer import show_shape


@dataclass(frozen=True)
class Batch:
    output: Tensor
    target: Tensor
    weight: Tensor | None = None
    """A float for each sample: 0 for the padding of a short batch. None stands for all ones."""

    def total(self, values: Tensor) -> Tensor:
        """The weighted sum of values of shape (batch, ...). Padding adds nothing, not even a NaN."""
        if self.weight is None:
            return values.astype("float32").sum()
        weight = self.weight.reshape(-1, *(1,) * (values.ndim - 1))
        return where(weight > 0, values * weight, 0).sum()

    def count(self, shape: Shape) -> Tensor:
        """The `total` of ones of this shape."""
        ones = full(shape, 1)
        return full((), ones.size) if self.weight is None else self.weight.sum() * (ones.size // shape[0])

    def average(self, values: Tensor) -> dict[str, Tensor]:
        """The sums whose ratio is the mean of the values."""
        return {"total": self.total(values), "count": self.count(values.shape)}

    def expect_class_scores(self) -> None:
        """Checks that the output has a score per class for each label of the target."""
        if self.output.shape[:-1] != self.target.shape:
            wanted = show_shape(self.target.shape)[:-1] + ", classes)"
            raise ShapeError(f"expected an output {wanted}, found {show_shape(self.output.shape)}")
