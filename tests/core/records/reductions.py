from math import inf, nan

from .record import EVERY, NUMBERS, Bad, Call, T, Values, record

WHOLE = [Call(T(3, 4)), Call(T())]
ONE_DIM = [
    Call(T(2, 3, 4), 0),
    Call(T(2, 3, 4), 1, keepdim=True),
    Call(T(2, 3, 70), -1),
    Call(T(), 0),
    Call(T(0, 3), 1),
]
MANY_DIMS = [Call(T(2, 3, 4), (0, 2)), Call(T(2, 3, 4, 2), (0, 2), keepdim=True), Call(T(2, 1, 4), [-1, 1])]
LONG = [Call(T(9000)), Call(T(3000, 3), 0), Call(T(2, 300, 1100), 1)]
EMPTY = [Call(T(0, 3), 0), Call(T(0))]
TIES = [Call(Values([[1, 3, 3], [2, 2, 0]]), 1), Call(Values([1, nan, 3], constant=True), 0)]
BAD_DIM = Bad(IndexError, r"must be in \[-2, 1\], got 2", T(3, 4), 2)
NOTHING = Bad(IndexError, "size 0", T(0, 3), 0)

record(
    "sum",
    *WHOLE,
    *ONE_DIM,
    *MANY_DIMS,
    *EMPTY,
    dtypes=EVERY,
    edges=LONG,
    bad=[BAD_DIM, Bad(RuntimeError, "twice", T(3, 4), (0, -2))],
)
record("mean", *WHOLE, *ONE_DIM, *MANY_DIMS, edges=EMPTY + LONG)
for name in ("amax", "amin"):
    record(name, *WHOLE, *ONE_DIM, *MANY_DIMS, dtypes=EVERY, edges=TIES + LONG, bad=[NOTHING])
for name in ("max", "min"):
    record(name, *WHOLE, *ONE_DIM, Call(T(3), T(3)), dtypes=NUMBERS, edges=TIES)
for name in ("argmax", "argmin"):
    record(name, *WHOLE, *ONE_DIM, dtypes=NUMBERS, differentiable=0, edges=TIES, bad=[BAD_DIM, NOTHING])
for name in ("any", "all"):
    record(name, *WHOLE, *ONE_DIM, *MANY_DIMS, *EMPTY, dtypes=("bool", "float32", "int64"), differentiable=0)
for name in ("var", "std"):
    record(name, Call(T(3, 4)), Call(T(3, 4), 1, correction=0), Call(T(3, 4), 0, False, True), *MANY_DIMS)
record(
    "logsumexp",
    *ONE_DIM,
    *MANY_DIMS,
    edges=[Call(Values([[-inf, -inf], [inf, 1], [500, 501]], constant=True), 1)],
)
record("cumsum", Call(T(3, 4), 0), Call(T(3, 4), -1), Call(T(), 0), dtypes=EVERY, bad=[BAD_DIM])
record("nn.utils.get_total_norm", Call([T(3, 4), T(70000), T()]), Call([T(3), T(2)], 1), Call([T(3), T(2)], inf),
       dtypes=("float32", "float64"), differentiable=0)  # fmt: skip
