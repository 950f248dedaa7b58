"""The names of all primitives, by kind. Each has a reference, a gradient rule and generated code."""

LEAVES = frozenset({"input", "constant", "full", "iota"})
ELEMENTWISE = frozenset(
    {"neg", "abs", "exp", "log", "log1p", "sqrt", "tanh", "erf", "sin", "cos", "floor", "is_finite"}
    | {"add", "sub", "mul", "div", "pow", "maximum", "minimum", "floordiv", "mod"}
    | {"less", "less_equal", "equal", "and", "or", "xor", "not", "shift_right", "where", "cast"}
)
# Each passes its first input through, and tells the gradient, the exporter or the compiler something.
MARKERS = frozenset({"stop_gradient", "roundable", "composite"})
VIEWS = frozenset({"reshape", "permute", "broadcast", "slice", "pad", "windows"})
# "deviation" is the sum of squared differences from the mean.
REDUCTIONS = frozenset({"sum", "max", "deviation"})
CONTRACTIONS = frozenset({"matmul", "conv", "conv_input_gradient", "conv_kernel_gradient"})
PRIMITIVES = (
    LEAVES
    | ELEMENTWISE
    | MARKERS
    | VIEWS
    | REDUCTIONS
    | CONTRACTIONS
    | {"concat", "fold", "gather", "scatter"}
)
