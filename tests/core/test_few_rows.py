"""Products of a few rows with a weight in bf16, as in generation."""

import pytest

import wherry as wy
from tests.oracle import assert_close


@pytest.mark.parametrize("rows", [1, 2, 3, 7, 32, 33])
def test_a_few_rows_read_a_bf16_weight_as_it_lies(rows, instruction_set):
    x, weight, bias = wy.randn(rows, 96), wy.randn(131, 96).bfloat16(), wy.randn(131)
    for precision in (wy.float32, wy.bfloat16):
        expected = x.to(precision).double() @ weight.double().t() + bias
        assert_close(wy.nn.functional.linear(x, weight, bias, precision=precision), expected.to(precision))
