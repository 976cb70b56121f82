from math import inf, nan

from .record import EVERY, NUMBERS, WIDE_FLOATS, Bad, Call, Index, T, Values, record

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

ZEROS = [Call(Values([[2, 0, 3], [0, 5, 0], [1, 2, 3]]), dim) for dim in (0, 1)]
record("prod", *WHOLE, Call(T(2, 3, 4), 1, True), Call(T(3, 4), -1), Call(T(), 0), *ZEROS, dtypes=EVERY, edges=EMPTY)
record("cumprod", Call(T(3, 4), 0), Call(T(3, 4), -1), dtypes=NUMBERS, edges=ZEROS)
for name in ("cummax", "cummin"):
    record(name, Call(T(3, 5), 0), Call(T(3, 5), -1), Call(T(), 0), dtypes=NUMBERS, edges=TIES)
record(
    "norm",
    *WHOLE,
    *(Call(T(3, 4), p, 1) for p in (0, 1, 2, 3, inf, -inf)),
    Call(T(2, 3, 4), dim=(0, 2), keepdim=True),
    edges=[Call(Values([0, 0]))],
)
record("dist", Call(T(3), T(3)))
record("cdist", Call(T(2, 3, 4), T(2, 5, 4)), Call(T(3, 4), T(5, 4), 1), dtypes=WIDE_FLOATS, differentiable=1)
record("count_nonzero", Call(T(3, 4)), Call(T(3, 4), 1), dtypes=EVERY, differentiable=0)
for name in ("nansum", "nanmean"):
    record(name, Call(T(3, 4), 1), edges=[Call(Values([1, nan, 3]))])
for name in ("var_mean", "std_mean"):
    record(name, Call(T(3, 4), 1), Call(T(3, 4), 0, correction=0, keepdim=True))

UNORDERED = Values([2, nan, -inf, 0.0, -0.0, 2, inf, nan, -1], constant=True)
record(
    "sort",
    *(
        Call(T(*shape), dim=dim, descending=down, stable=True)
        for shape, dim in [((3, 7), 1), ((300, 2), 0), ((), 0), ((0, 2), 1)]
        for down in (False, True)
    ),
    dtypes=EVERY,
    edges=[Call(UNORDERED, stable=True), Call(UNORDERED, descending=True, stable=True)],
)
record("argsort", Call(T(3, 7), stable=True), dtypes=NUMBERS, differentiable=0)
record(
    "topk",
    Call(T(3, 70), 3),
    Call(T(2, 300), 2, 1, False),
    Call(T(7, 2), 5, 0, False),
    Call(T(3), 0),
    Call(T(200, 2), 4, 0, False),
    dtypes=WIDE_FLOATS,
    edges=[Call(Values([*range(40), nan, *range(50, 90)], constant=True), 3, 0, largest) for largest in (True, False)],
    bad=[Bad(RuntimeError, "k must be within", T(3), 4)],
)
record("kthvalue", Call(T(3, 7), 2), Call(T(3, 7), 3, 0, True), dtypes=WIDE_FLOATS)
record("median", *WHOLE, Call(T(3, 4), 1), Call(T(5, 4), 0, True), dtypes=WIDE_FLOATS, edges=TIES[1:])
record(
    "quantile",
    Call(T(3, 4), 0.3),
    Call(T(3, 7), Values([0, 0.4, 1], constant=True), 1, True),
    Call(T(5, 2), 0.5, 0),
    dtypes=WIDE_FLOATS,
)
record(
    "unique",
    Call(T(4, 9)),
    Call(T(4, 9), return_inverse=True, return_counts=True),
    Call(Values([[1, 2], [0, 5], [1, 2]]), dim=0, return_inverse=True),
    Call(Values([[3, 1, 3, 3], [0, 5, 0, -1]]), dim=1, return_inverse=True, return_counts=True),
    dtypes=("int64", "float32", "bool"),
    differentiable=0,
)
record("bincount", Call(Index(30, high=5)), Call(Index(9, high=3), T(9), 5), dtypes=WIDE_FLOATS, differentiable=0)
record(
    "searchsorted",
    Call(Values([-1, 0, 0, 2]), T(3, 4)),
    Call(Values([[0, 1], [-3, 3]]), T(2, 5), right=True),
    dtypes=("float32", "int64"),
    differentiable=0,
)
record("bucketize", Call(T(9), Values([-1, 0, 2])), dtypes=("float32", "int64"), differentiable=0)
record("isin", Call(T(3, 4), T(5)), Call(T(9), T(5), invert=True), dtypes=("int64",), differentiable=0)
