import torch

from .record import FLOATS, Bad, Call, T, record

SHAPES = [
    ((5, 7), (7, 3)),
    ((7,), (7,)),
    ((7,), (7, 16)),
    ((5, 7), (7,)),
    ((2, 5, 7), (7, 3)),
    ((2, 5, 7), (7,)),
    ((7,), (2, 7, 3)),
    ((5, 7), (2, 7, 3)),
    ((9, 1, 5, 7), (2, 7, 3)),
    ((0, 4), (4, 3)),
    ((3, 0), (0, 2)),
    ((1, 1), (1, 1)),
]

record(
    "matmul",
    *(Call(T(*left), T(*right)) for left, right in SHAPES),
    dtypes=(*FLOATS, "int64"),
    bad=[
        Bad(RuntimeError, r"matmul: inner sizes must match, got \(3, 4\) and \(5, 6\)", T(3, 4), T(5, 6)),
        Bad(RuntimeError, "at least one dimension", T(), T(3)),
        Bad(RuntimeError, "must broadcast", T(2, 3, 4), T(3, 4, 5)),
    ],
)
record("mm", Call(T(2, 3), T(3, 4)), bad=[Bad(RuntimeError, "needs 2 and 2", T(3), T(3, 4))])
record("bmm", Call(T(2, 2, 3), T(2, 3, 4)))
record("mv", Call(T(2, 3), T(3)))
record("dot", Call(T(3), T(3)))
record(
    "nn.functional.linear",
    Call(T(13, 20), T(35, 20), T(35)),
    Call(T(2, 3, 5), T(4, 5)),
    Call(T(5), T(4, 5), T(4)),
    Call(T(0, 5), T(4, 5), T(4)),
    Call(T(2, 5), T(4, 5), T(1)),
    bad=[Bad(RuntimeError, r"got \(2, 3\) and \(4, 5\)", T(2, 3), T(4, 5))],
)
record(
    "shared linear",
    Call(T(6, 5), T(5, 5), T(5)),
    function=lambda library, x, w, b: (f := library.nn.functional.linear)(f(x, w, b) + f(x, w) + x @ w, w, b),
)
ACTIVATIONS = {"gelu": torch.nn.functional.gelu, "relu": torch.relu, "tanh": torch.tanh}
record(
    "nn.functional.linear_activation",
    *(Call(T(13, 6), T(19, 6), T(19), name) for name in ACTIVATIONS),
    Call(T(6), T(70, 6), None, "gelu"),
    reference=lambda _, x, weight, bias, name: ACTIVATIONS[name](torch.nn.functional.linear(x, weight, bias)),
    bad=[Bad(ValueError, "no activation named 'add'", T(2), T(2, 2), None, "add")],
)

EQUATIONS = {
    "ij,jk": [(2, 3), (3, 4)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "...ij,j...->i...": [(5, 1, 2, 3), (3, 4)],
    "ii->i": [(3, 3)],
    "iji": [(3, 2, 3)],
    "ab,b,bc->": [(2, 3), (1,), (3, 4)],
    "i,j->ji": [(2,), (3,)],
    ",ij->j": [(), (2, 3)],
}
record(
    "einsum",
    *(Call(equation, *(T(*shape) for shape in shapes)) for equation, shapes in EQUATIONS.items()),
    bad=[
        Bad(RuntimeError, "sizes of j", "ij,jk", T(2, 3), T(4, 2)),
        Bad(RuntimeError, "does not fit", "ij", T(2)),
        Bad(RuntimeError, "output", "i->j", T(2)),
    ],
)
record("tensordot", Call(T(2, 3, 4), T(3, 4, 5)), Call(T(2, 3, 4), T(4, 2), ([2, 0], [0, 1])))
record("outer", Call(T(2), T(3)))
record("inner", Call(T(2, 3), T(4, 3)))
record("linalg.cross", Call(T(2, 3), T(2, 3)))
record("addmm", Call(T(4), T(2, 3), T(3, 4), beta=0.5, alpha=2))
record("baddbmm", Call(T(2, 2, 4), T(2, 2, 3), T(2, 3, 4), beta=0))
