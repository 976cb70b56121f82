from math import inf, nan

import wherry as wy

from .layers import functional
from .record import WIDE_FLOATS, Bad, Call, Positive, T, Values, record

functional(
    "conv2d",
    Call(T(2, 3, 7, 6), T(5, 3, 3, 2), T(5)),
    Call(T(2, 4, 9, 8), T(6, 2, 3, 3), None, (2, 1), (2, 1), (1, 2), 2),
    Call(T(2, 19, 6, 7), T(19, 1, 3, 3), T(19), 2, 1, 1, 19),
    Call(T(1, 3, 5, 5), T(6, 1, 2, 2), groups=3, padding="same"),
    Call(T(3, 8, 4, 5), T(18, 4, 1, 1), T(18), groups=2),
    Call(T(3, 5, 5), T(2, 3, 1, 1), stride=2, padding=1),
    Call(T(0, 3, 5, 5), T(2, 3, 3, 3)),
    Call(T(1, 16, 5, 4), T(16, 16, 3, 3, low=-0.1, high=0.1), T(16), padding=1),
    edges=[
        Call(T(9, 20, 17, 19), T(33, 20, 3, 3, low=-0.1, high=0.1), T(33), padding=1),
        Call(T(5, 32, 15, 18), T(80, 32, 3, 3, low=-0.1, high=0.1), padding=2),
        Call(T(2, 80, 9, 6), T(16, 80, 3, 3, low=-0.1, high=0.1), T(16)),
    ],
    bad=[
        Bad(RuntimeError, "channels must match", T(1, 3, 5, 5), T(2, 4, 3, 3)),
        Bad(RuntimeError, "does not fit", T(1, 3, 2, 2), T(2, 3, 3, 3)),
        Bad(RuntimeError, "must be positive", T(1, 3, 5, 5), T(2, 3, 3, 3), stride=0),
        Bad(RuntimeError, "needs 4 dimensions", T(5, 5), T(2, 3, 3, 3)),
    ],
)
functional(
    "conv1d", Call(T(2, 4, 11), T(6, 2, 3), T(6), 2, 1, 2, 2), Call(T(3, 9), T(3, 1, 4), padding="same", groups=3)
)
functional(
    "conv_transpose2d",
    Call(T(2, 3, 4, 5), T(3, 2, 4, 4), T(2), 2, 1),
    Call(T(2, 4, 3, 3), T(4, 3, 2, 3), None, (3, 2), (0, 1), (2, 1), 2, (1, 2)),
    Call(T(5, 3, 3), T(5, 1, 3, 3), groups=5, stride=2),
    bad=[Bad(RuntimeError, "must have the shape", T(1, 2, 3, 3), T(3, 2, 2, 2))],
)
functional("conv_transpose1d", Call(T(2, 3, 5), T(3, 2, 3), T(2), 2, 1, 1))

IMAGES, LINES = T(2, 11, 7, 8), T(2, 3, 9)
functional(
    "max_pool2d",
    Call(IMAGES, 2),
    Call(IMAGES, 3, 2, 1, return_indices=True),
    Call(IMAGES, (2, 3), (3, 2), 1, (2, 1), True),
    Call(T(3, 4, 4), 3, 1),
    edges=[Call(Values([[[[1, 1], [1, 0]], [[-inf, -inf], [-inf, -inf]], [[1, nan], [3, 2]]]]), 2)],
    bad=[Bad(RuntimeError, "at most half", IMAGES, 2, 2, 2), Bad(RuntimeError, "does not fit", IMAGES, 9)],
)
functional("max_pool1d", Call(LINES, 2), Call(LINES, 3, 2, 1, ceil_mode=True, return_indices=True))
functional("avg_pool2d", Call(IMAGES, 2), Call(IMAGES, 3, 2, 1, True), Call(IMAGES, (3, 2), (2, 3), 1, True, False))
functional("avg_pool1d", Call(LINES, 4, 3, 2))
for kind in ("avg", "max"):
    functional(f"adaptive_{kind}_pool2d", Call(IMAGES, 1), Call(IMAGES, (3, None)), Call(T(2, 3, 3), 5))
    functional(f"adaptive_{kind}_pool1d", Call(LINES, 4))
functional(
    "interpolate",
    *(
        Call(IMAGES, mode=mode, **size)
        for mode in ("nearest", "nearest-exact", "area", "bilinear", "bicubic")
        for size in ({"size": (11, 3)}, {"scale_factor": 1.7})
    ),
    *(Call(IMAGES, (9, 1), mode=mode, align_corners=True) for mode in ("bilinear", "bicubic")),
    Call(LINES, scale_factor=0.6, mode="linear", recompute_scale_factor=True),
    Call(LINES, scale_factor=2),
    dtypes=WIDE_FLOATS,
    bad=[Bad(NotImplementedError, "not offered", LINES, 3, mode="bilinear"), Bad(ValueError, "either size or", LINES)],
)
functional("unfold", Call(IMAGES, (2, 3), 2, 1, (1, 2)))
functional("pixel_shuffle", Call(T(2, 8, 3, 2), 2))


def batch_norm(library, x, weight, bias, mean, variance, training, residual=None, relu=False):
    mean, variance = mean.clone(), variance.clone()
    arguments = x, mean, variance, weight, bias, training, 0.3
    if library is wy:
        return wy.nn.functional.batch_norm(*arguments, residual=residual, relu=relu)
    if residual is None and not relu:
        return library.nn.functional.batch_norm(*arguments)
    result = library.nn.functional.batch_norm(*(x.double() for x in arguments[:5]), *arguments[5:])
    result = result if residual is None else result + residual
    return (result.relu() if relu else result).to(x.dtype)


def normalised(*shape, affine=True, training=True, residual=False, relu=False, **values):
    channels = shape[1]
    parts = [T(channels) if affine else None for _ in range(2)]
    statistics = T(channels, constant=True), T(channels, low=0.5, constant=True)
    return Call(T(*shape, **values), *parts, *statistics, training, T(*shape) if residual else None, relu)


record(
    "nn.functional.batch_norm",
    normalised(4, 3, 5, 2),
    normalised(9, 300),
    normalised(3, 2, 7, affine=False),
    normalised(4, 3, 5, 2, training=False),
    normalised(4, 3, 5, 2, relu=True),
    normalised(4, 3, 5, 2, residual=True),
    normalised(5, 70, 3, 2, residual=True, relu=True),
    normalised(4, 3, 5, training=False, residual=True, relu=True),
    function=batch_norm,
    edges=[normalised(40, 24, 9, 9, low=9, high=11)],
    bad=[
        Bad(ValueError, "more than one value", *normalised(1, 3).arguments),
        Bad(RuntimeError, "the residual", *normalised(2, 3).arguments[:6], T(3)),
    ],
)


def running_statistics(library, x, mean, variance):
    library.nn.functional.batch_norm(x, mean, variance, training=True, momentum=0.3)
    return mean, variance


record("running statistics", Call(T(4, 19, 5), T(19), Positive(19)), function=running_statistics, differentiable=0)
functional("group_norm", Call(T(2, 6, 3, 2), 3, T(6), T(6)), Call(T(3, 8), 2))
functional("instance_norm", Call(T(2, 3, 4, 2), weight=Positive(3)))
