"""Many checks in one launch, since starting ranks takes longer than they do."""

import json
import sys
import traceback

import numpy as np

import wherry as wy
import wherry_distributed as dist


class Checks(dict):
    def __call__(self, function):
        self[function.__name__] = function
        return function

    def main(self):
        """The arguments are the device, and then the checks to run, if not all."""
        dist.init()
        errors = {}
        for name in sys.argv[2:] or self:
            wy.manual_seed(0)
            try:
                self[name](sys.argv[1])
                error = None
            except AssertionError:
                error = f"rank {dist.rank()}: {traceback.format_exc()}"
                print(error, file=sys.stderr)
            errors[name] = "\n".join(filter(None, dist.all_gather_object(error)))
        if dist.rank() == 0:
            print(json.dumps(errors))


def close(actual, expected, tolerance=1e-5):
    actual, expected = (wy.as_tensor(x).detach().cpu().double().numpy() for x in (actual, expected))
    assert actual.shape == expected.shape, (actual.shape, expected.shape)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance)


def raises(kind, function, *words):
    try:
        function()
    except kind as error:
        assert all(word in str(error) for word in words), str(error)
    else:
        raise AssertionError(f"no {kind.__name__} was raised")
