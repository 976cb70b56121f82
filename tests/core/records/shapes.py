import numpy as np

from .record import EVERY, NUMBERS, Bad, Call, Fixed, Index, Mask, T, expression, record

SOME = ("float32", "float64", "bfloat16", "int64", "bool")


def shaping(name, *calls, **options):
    record(name, *calls, dtypes=SOME, **options)


shaping(
    "reshape",
    *(Call(T(2, 3, 4), shape) for shape in [(6, 4), (-1,), (2, 1, -1, 2), (4, 3, 2)]),
    Call(T(), (1, 1)),
    Call(T(0, 3), (3, 0)),
    bad=[Bad(RuntimeError, r"\(5, -1\) does not fit a tensor of shape \(3, 4\)", T(3, 4), (5, -1))],
)
expression(
    "view",
    lambda x, *shape: x.contiguous().t().view(*shape),
    Call(T(4, 6), 2, 3, 2, 2),
    bad=[Bad(RuntimeError, "use reshape", T(4, 6), 24)],
)
shaping("permute", Call(T(2, 3, 4), (2, 0, -2)), Call(T(), ()), bad=[Bad(RuntimeError, "each dim", T(2, 3), (0,))])
shaping("transpose", Call(T(2, 3, 4), 0, -1), Call(T(), 0, 0))
shaping("t", Call(T(2, 3)), Call(T(3)))
shaping("squeeze", Call(T(1, 3, 1)), Call(T(1, 3, 1), -1), Call(T(1, 3, 1), (0, 1)), Call(T(), 0))
shaping("unsqueeze", Call(T(2, 3), 0), Call(T(2, 3), -1), Call(T(), 0))
shaping(
    "Tensor.expand",
    Call(T(3, 1), 2, -1, 4),
    Call(T(), (2,)),
    Call(T(1), 0),
    bad=[Bad(RuntimeError, "only sizes of 1", T(3), 4), Bad(RuntimeError, "negative", T(1), -2)],
)
shaping("flatten", Call(T(2, 3, 4)), Call(T(2, 3, 4), 1), Call(T()))
shaping("unflatten", Call(T(2, 6), 1, (2, -1)))
shaping("select", Call(T(2, 3), 1, -1), bad=[Bad(IndexError, "index 3 is out of bounds", T(2, 3), 1, 3)])
shaping("narrow", Call(T(2, 5), 1, 1, 3), Call(T(5), 0, -2, 2), bad=[Bad(RuntimeError, "do not fit", T(5), 0, 4, 2)])
shaping("split", Call(T(7, 2), 3), Call(T(2, 5), [1, 0, 4], 1), bad=[Bad(RuntimeError, "add up to 5", T(5), [1, 1])])
shaping("chunk", Call(T(7, 2), 3), Call(T(2, 6), 4, -1))
shaping("unbind", Call(T(2, 3), 1))
shaping("clone", Call(T(2, 3)))
shaping("flip", Call(T(2, 3, 4), (0, -1)))
record("detach", Call(T(3)), differentiable=0)
expression(
    "as_strided",
    lambda x, *window: x.contiguous().clone().as_strided(*window),
    Call(T(12), (2, 3), (1, 4), 1),
    Call(T(3, 4), (4, 3), (2, 1)),
    bad=[Bad(RuntimeError, "within the input", T(4), (5,), (1,)), Bad(ValueError, "negative", T(4), (2,), (-1,), 1)],
)
shaping(
    "cat",
    Call([T(2, 3), T(1, 3), T(0, 3)]),
    Call((T(2, 3), T(0), T(2, 1)), dim=-1),
    Call([T(2), Fixed([1, 2])]),
    bad=[Bad(RuntimeError, r"got \(2, 3\) and \(2, 4\)", [T(2, 3), T(2, 4)]), Bad(RuntimeError, "at least one", [])],
)
shaping("stack", Call([T(2, 3), T(2, 3)], 1), Call([T(), T()]))
expression("casts", lambda x: (x.float(), x.double()), Call(T(3, 11)), dtypes=EVERY, step=0.25)
expression(
    "lossy casts",
    lambda x: (x.half(), x.bfloat16(), x.long(), x.int(), x.char(), x.byte(), x.bool()),
    Call(T(3, 11, low=0, high=100)),
    dtypes=EVERY,
    differentiable=0,
)

BASIC = [1, -1, np.s_[1:], np.s_[:, ::2], np.s_[..., 1], np.s_[None, 0, :, None], np.s_[5:], np.s_[1, 2, 3], ()]
ADVANCED = [
    [2, 0],
    Fixed([[0], [-1]]).values,
    np.s_[:, [3, 0]],
    np.s_[[0, 1], :, [4, 2]],
    np.s_[:, [[0], [1]], [4, 2]],
    np.s_[1, :, [4, 2]],
    np.s_[None, ..., [1]],
    Mask(3, 4),
    (slice(None), Mask(4, 5)),
    (Mask(3), slice(1, 3)),
    (Fixed(1), Fixed([0, 2])),
    True,
    [],
]
expression(
    "indexing",
    lambda x, key: x[key],
    *(Call(T(3, 4, 5), key) for key in [*BASIC, *ADVANCED, Index(7, high=3)]),
    dtypes=SOME,
    bad=[
        Bad(IndexError, "too many indices", T(3), (0, 0)),
        Bad(IndexError, "out of bounds", T(3), [3]),
        Bad(IndexError, "mask must match", T(3), Mask(2)),
        Bad(IndexError, "only integers", T(3), 1.5),
        Bad(ValueError, "greater than zero", T(3), np.s_[::-1]),
    ],
)


def assigned(x, key, values):
    whole, part = x * 1, x * 1
    whole[key] = values[key]
    part[key] = 2
    return whole, part


expression("assignment", assigned, *(Call(T(3, 4, 5), key, T(3, 4, 5)) for key in BASIC + ADVANCED), dtypes=SOME[:4])
expression(
    "copy_",
    lambda x, source: x.clone().copy_(source),
    Call(T(3, 4), T(4)),
    Call(T(3), Fixed([1, 2, 3])),
    bad=[Bad(RuntimeError, "must broadcast", T(3), T(4))],
)
expression("overlapping copy", lambda x: (y := x.clone(), y[1:].copy_(y[:-1].clone()))[0], Call(T(9)))
shaping(
    "index_select",
    Call(T(3, 4, 2), 1, Index(6, high=4)),
    Call(T(3, 4), -1, Fixed([3, 0], "int32")),
    Call(T(3), 0, Index(0, high=3)),
    bad=[
        Bad(IndexError, "index -1 is out of range", T(3), 0, Fixed([-1])),
        Bad(IndexError, "int32 or int64", T(3), 0, T(1)),
    ],
)
record("index_add", Call(T(3, 4), 1, Index(6, high=4), T(3, 6), alpha=2), dtypes=NUMBERS)
shaping(
    "gather",
    Call(T(3, 4), 1, Index(2, 6, high=4)),
    Call(T(3, 4), 0, Index(1, 4, high=3)),
    bad=[
        Bad(IndexError, "index -1 is out of bounds", T(3), 0, Fixed([-1])),
        Bad(RuntimeError, "must fit", T(3, 4), 1, Index(4, 1, high=2)),
    ],
)
record("nonzero", Call(T(3, 4)), Call(T(3, 4), as_tuple=True), dtypes=("bool", "int64"), differentiable=0)

record(
    "constructors",
    Call(T(2, 3)),
    function=lambda library, x: (
        library.zeros(2, 3),
        library.ones((2,), dtype=x.dtype),
        library.full((2,), 7),
        library.full((), 1.5),
        library.zeros_like(x),
        library.ones_like(x),
        library.full_like(x, 3),
        x.new_zeros(2),
        x.new_full((1,), 1),
        library.empty(2, 0),
        library.arange(5),
        library.arange(1, 2, 0.25),
        library.arange(9, 0, -2, dtype=library.int32),
        library.linspace(0, 1, 5),
        library.eye(2, 3),
        library.tensor([[1, 2.5]]),
        library.tensor(True),
        library.tensor([]),
        library.tensor([x.sum(), x.sum()]),
        library.tensor(np.arange(3.0)[::-1].copy()),
        x.new_tensor([1, 0]),
    ),
    dtypes=("float32", "float64", "int64"),
    differentiable=0,
)

expression(
    "transposed copies",
    lambda x, *order: x.permute(*order).contiguous(),
    Call(T(70, 37), 1, 0),
    Call(T(2, 9, 3, 21), 0, 3, 2, 1),
    Call(T(3, 5, 67), 2, 0, 1),
    dtypes=SOME,
)
shaping("diagonal", Call(T(3, 4)), Call(T(3, 2, 5), 1, 0, 2), Call(T(3, 4), -2), Call(T(3, 4), 9))
shaping("Tensor.unfold", Call(T(2, 7), 1, 3, 2), Call(T(5, 2), 0, 2, 1))
shaping("movedim", Call(T(2, 3, 4), 0, -1), Call(T(2, 3, 4), (0, 1), (2, 0)))
shaping("ravel", Call(T(2, 3)))
shaping("tensor_split", Call(T(7, 2), 3), Call(T(2, 7), [1, 5], 1))
shaping("broadcast_tensors", Call(T(3, 1), T(4)))
shaping("meshgrid", Call(T(2), T(3), T(), indexing="ij"), Call([T(2), T(3)], indexing="xy"))
for name in ("triu", "tril"):
    shaping(name, Call(T(3, 5)), Call(T(2, 4, 3), 1), Call(T(4, 4), -2), Call(T(2, 2), 9), Call(T(0, 2)))
shaping("diag", Call(T(3)), Call(T(3), -1), Call(T(3, 4), 1))
shaping("diag_embed", Call(T(2, 3)), Call(T(2, 3), 1, 0, 2))
record("trace", Call(T(3, 4)), dtypes=("float32", "float64", "int64"))
shaping("Tensor.repeat", Call(T(2, 3), 2, 1, 3), Call(T(), 2), Call(T(2), 0))
shaping("tile", Call(T(2, 3), (2,)))
shaping("repeat_interleave", Call(T(2, 3), 2), Call(T(2, 3), 3, 0), Call(T(2, 3), Fixed([2, 0, 1]), 1))
shaping("roll", Call(T(3, 4), 5), Call(T(3, 4), (1, -1), (0, 1)), Call(T(0), 1, 0))
shaping("diff", Call(T(3, 5)), Call(T(4, 2), 2, 0))
for name in ("vstack", "hstack"):
    shaping(name, Call([T(3), T(3)]), Call([T(2, 3), T(2, 3)]))
record(
    "nn.functional.pad",
    Call(T(2, 3), (1, 2)),
    Call(T(2, 3, 4), (1, -1, -2, 3), value=1),
    *(Call(T(2, 3, 4, 5), (1, 3, 2, 0), mode) for mode in ("reflect", "replicate", "circular")),
    bad=[Bad(RuntimeError, "too wide", T(1, 3), (3, 0), "reflect"), Bad(RuntimeError, "cuts more", T(3), (-2, -2))],
)
DISTINCT = Fixed([[2, 0], [1, 3]])
shaping(
    "scatter",
    Call(T(3, 4), 1, DISTINCT, T(2, 2)),
    Call(T(4, 2), 0, DISTINCT, 1),
    bad=[Bad(IndexError, "out of bounds", T(2, 2), 1, DISTINCT, 1)],
)
expression(
    "scatter from a larger source",
    lambda x, source: x.scatter(1, (x[:2, :2] > 9).long() + (x[0, :2] < 9).cumsum(0), source),
    Call(T(3, 4, constant=True), T(3, 3, constant=True)),
)
record(
    "scatter_add", Call(T(3, 4), 1, Index(3, 9, high=4), T(3, 9)), Call(T(3), 0, Index(9, high=3), T(9)), dtypes=NUMBERS
)
shaping("take_along_dim", Call(T(3, 4), Index(1, 2, high=4), 1))
shaping("take", Call(T(3, 4), Index(2, 5, high=12)))
shaping("masked_select", Call(T(3, 4), Mask(3, 4)), Call(T(3, 4), Mask(4)))
shaping("masked_scatter", Call(T(3, 4), Mask(4), T(12)))
record(
    "index_put",
    Call(T(3, 4), (Index(9, high=3), Index(9, high=4)), T(9), True),
    Call(T(3, 4), (Mask(3),), T(4)),
    dtypes=NUMBERS,
)
shaping("index_copy", Call(T(3, 4), 1, Fixed([3, 1]), T(3, 2)))
shaping("index_fill", Call(T(3, 4), 1, Fixed([3, 1]), 1))
