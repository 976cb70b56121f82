import operator
from itertools import product
from math import inf, nan

from .record import (
    EVERY,
    FLOATS,
    INTEGERS,
    NUMBERS,
    WIDE_FLOATS,
    Bad,
    Call,
    Fixed,
    Mask,
    Positive,
    T,
    Unit,
    Values,
    expression,
    record,
)

SPECIAL = Values([0.0, -0.0, 1.0, -1.0, 0.5, 2.5, inf, -inf, nan, 1e-30, 20.0, -20.0, 90.0, -110.0, 6e4], constant=True)
NOT_BROADCASTING = Bad(RuntimeError, r"must broadcast, got \(3, 4\) and \(5,\)", T(3, 4), T(5))


def unary(name, values=T, dtypes=FLOATS, **options):
    calls = Call(values(3, 37)), Call(values()), Call(values(0, 2))
    record(name, *calls, dtypes=dtypes, edges=[Call(SPECIAL), *options.pop("edges", [])], **options)


def pairs(left=T, right=T):
    shapes = [((3, 5), (3, 5)), ((2, 1, 4), (3, 1)), ((4,), ()), ((), ()), ((0, 3), (3,)), ((2, 130), (130,))]
    return [Call(left(*a), right(*b)) for a, b in shapes]


for name in ("neg", "abs", "sign", "square", "floor", "ceil", "trunc", "round"):
    unary(name, dtypes=NUMBERS)
for name in ("exp", "expm1", "sin", "cos", "tanh", "erf", "sigmoid"):
    unary(name, dtypes=EVERY)
for name in ("log", "log1p", "sqrt", "rsqrt", "reciprocal"):
    unary(name, Positive, NUMBERS)
for name in ("isnan", "isinf", "isfinite", "logical_not"):
    unary(name, dtypes=EVERY, differentiable=0)
unary("relu", dtypes=NUMBERS, edges=[Call(Values([0.0, 1.0]))])
record("nn.functional.silu", Call(T(3, 37, low=-8, high=8)))
record("nn.functional.gelu", Call(T(3, 37, low=-6, high=6)), Call(T(40, low=-6, high=6), approximate="tanh"))
record("bitwise_not", Call(T(7)), dtypes=(*INTEGERS, "bool"), differentiable=0)

TIES = Call(Values([1, 2, nan, 0]), Values([1, 3, 1, nan]))
record("add", *pairs(), Call(T(3), 2), Call(T(3), T(3), alpha=3), dtypes=NUMBERS, bad=[NOT_BROADCASTING])
record("sub", *pairs(), Call(T(3), 2.5), Call(T(3), T(3), alpha=3), dtypes=NUMBERS)
record("mul", *pairs(), Call(T(3), 2.5), dtypes=EVERY, bad=[Bad(TypeError, "must be a tensor or a number", T(3), "2")])
record("true_divide", *pairs(T, Positive), dtypes=NUMBERS)
record(
    "div",
    *(Call(T(9, low=-9, high=9), Positive(9), rounding_mode=mode) for mode in (None, "trunc", "floor")),
    dtypes=(*WIDE_FLOATS, *INTEGERS),
)
record("floor_divide", *pairs(T, Positive), Call(T(9), -2), dtypes=(*WIDE_FLOATS, *INTEGERS[:3]), differentiable=0)
for name in ("fmod", "remainder"):
    record(name, *pairs(T, Positive), Call(T(9), -2), dtypes=(*WIDE_FLOATS, *INTEGERS[:3]))
record(
    "pow",
    *pairs(Positive, Positive),
    *(Call(Positive(5), exponent) for exponent in (0, 1, 2, 3, 0.5, -0.5, -1.0, 1.7)),
    dtypes=(*FLOATS, "int64"),
    edges=[Call(Values([0, 0, 2]), Values([0, 2, 0])), Call(Values([-2, 3]), 3)],
)
for name in ("maximum", "minimum"):
    record(name, *pairs(), dtypes=EVERY, edges=[TIES])
for name in ("clamp_min", "clamp_max"):
    record(name, *pairs(), Call(T(9), 1), dtypes=NUMBERS)
record("clamp", Call(T(20), 0, 1), Call(T(20), max=1), dtypes=NUMBERS, bad=[Bad(RuntimeError, "min, max", T(2))])
record("lerp", Call(T(3, 4), T(4), Unit(3, 1)), Call(T(3), T(3), 0.3))
for name in ("eq", "ne", "lt", "le", "gt", "ge"):
    record(name, *pairs(), Call(T(9), 1), dtypes=EVERY, differentiable=0, edges=[TIES, Call(Values([0.1]), 0.1)])
for name in ("logical_and", "logical_or"):
    record(name, *pairs(), dtypes=EVERY, differentiable=0)
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    record(name, *pairs(), dtypes=(*INTEGERS, "bool"), differentiable=0)
record(
    "where",
    Call(Mask(3, 4), T(3, 4), T(4)),
    Call(Mask(4), T(3, 1), 2),
    dtypes=EVERY,
    bad=[Bad(RuntimeError, "must be a bool tensor", T(2), T(2), T(2))],
)
record("masked_fill", Call(T(3, 4), Mask(4), 3), dtypes=NUMBERS, edges=[Call(T(4), Mask(4), -inf)])
record("isclose", Call(T(5), T(5), atol=1.0), differentiable=0, edges=[TIES, Call(SPECIAL, SPECIAL, equal_nan=True)])

for name in ("add", "sub", "mul", "truediv", "mod", "pow"):
    apply, update = getattr(operator, name), getattr(operator, f"i{name}")
    expression(
        f"operator {name}",
        lambda a, b, apply=apply, update=update: (apply(a, b), apply(a, 3), update(a * 1, b)),
        Call(Positive(3, 4), Positive(4)),
        dtypes=WIDE_FLOATS,
    )
expression("number modulo a tensor", lambda a: 2.3 % a, Call(Positive(3)), dtypes=WIDE_FLOATS, differentiable=0)
expression("number on the left", lambda a: (2 + a, 2 - a, 2 * a, 2 / a, 2**a), Call(Positive(3)), dtypes=WIDE_FLOATS)
expression(
    "integer operators",
    lambda a, b: (a // b, a & b, a | 3, 5 ^ a, ~a, -a, +a, abs(a), a < b, a <= 2, a == b, a != 1),
    Call(T(9), Positive(9)),
    dtypes=INTEGERS,
    differentiable=0,
)
expression(
    "promotion",
    lambda a, *others: [a * other for other in (*others, True, 2, 2.5)] + [a[0] * other for other in others],
    Call(
        T(2),
        *(Fixed(value, dtype) for dtype in ("bool", "int32", "int64", "float16", "float64") for value in (1, [1, 2])),
    ),
    dtypes=EVERY,
    differentiable=0,
)

for name in ("tan", "atan", "sinh", "cosh", "asinh", "erfc", "exp2", "deg2rad", "rad2deg"):
    record(
        name,
        Call(T(3, 37, low=-1.4, high=1.4)),
        Call(T()),
        dtypes=NUMBERS,
        edges=[Call(Values([0, nan, 20], constant=True))],
    )
for name in ("asin", "acos", "atanh", "logit"):
    unary(name, Unit)
for name in ("log2", "log10"):
    unary(name, Positive, NUMBERS)
unary("frac")
record("acosh", Call(T(9, low=1.1, high=5)))
record("nan_to_num", Call(T(3)), edges=[Call(SPECIAL), Call(SPECIAL, 1, 2, 3)])
CORNERS = [
    Values(pick, constant=True) for pick in zip(*product([0.0, -0.0, 1, -1, inf, -inf, nan], repeat=2), strict=True)
]
for name in ("atan2", "hypot", "logaddexp"):
    record(name, *pairs(), edges=[Call(*CORNERS)])
record(
    "copysign",
    *pairs(),
    edges=[Call(Values([0, inf, nan, -1], constant=True), Values([-1, -0.0, 1, 0], constant=True))],
)
record("xlogy", *pairs(T, Positive), edges=[Call(*CORNERS)])
record("logical_xor", *pairs(), dtypes=EVERY, differentiable=0)
for name in ("bitwise_left_shift", "bitwise_right_shift"):
    record(name, Call(T(9), Positive(9)), dtypes=INTEGERS, differentiable=0)
record("addcmul", Call(T(3, 4), T(4), T(3, 1), value=0.5))
record("addcdiv", Call(T(3, 4), T(4), Positive(3, 1), value=0.5))
record(
    "exact masked_fill",
    Call(),
    function=lambda library: library.tensor([2**24 + 1, 5]).masked_fill(library.tensor([False, True]), 0.0),
    differentiable=0,
)

WIDE = T(2, 4, 9, low=-8, high=8)
for name in "mish hardswish hardtanh relu6 leaky_relu elu celu selu softplus logsigmoid softsign tanhshrink".split():
    record(f"nn.functional.{name}", Call(WIDE), edges=[Call(Values([0, 50, -50, 3, -3]))])
for name, options in {
    "leaky_relu": (0.3,),
    "elu": (2.0,),
    "celu": (0.5,),
    "hardtanh": (-2, 0.5),
    "threshold": (1, 7),
}.items():
    record(
        f"{name} with options",
        Call(WIDE),
        function=lambda library, x, name=name, options=options: [
            getattr(library.nn.functional, name)(x * 1, *options, inplace) for inplace in (False, True)
        ],
    )
record("softplus with options", Call(WIDE), function=lambda library, x: library.nn.functional.softplus(x, 2, 5))
# PyTorch's own has no second derivative, and a slope that is rounded to float32.
record("nn.functional.hardsigmoid", Call(WIDE), reference=lambda library, x: library.nn.functional.relu6(x + 3) / 6)
record("nn.functional.prelu", Call(WIDE, T(4)), Call(WIDE, T(1)))
record("nn.functional.glu", Call(WIDE, 1))
record("nn.functional.softmin", Call(WIDE, 1))
record("rounding to decimals", Call(T(9)), function=lambda library, x: x.round(decimals=1), dtypes=WIDE_FLOATS)
for name in ("fmax", "fmin"):
    record(name, *pairs(), edges=[TIES])
