"""The reference that a case does not give: exact sums, rounded at each checkpoint."""

import numpy as np
import pytest

import fewbits as fb


@pytest.mark.parametrize("spoilt", ["a few steps", "a huge value", "an infinity", "everything"])
def test_it_does_not_depend_on_what_the_device_computed(spoilt):
    rng = np.random.default_rng(5)
    x, w1, w2, bias = (
        rng.normal(size=shape).astype(np.float16) / 4
        for shape in [(9, 40), (40, 200), (200, 300), (300,)]
    )
    first = (x.astype(np.float64) @ w1).astype(np.float16)
    second = (first.astype(np.float64) @ w2 + bias).astype(np.float16)
    device = first.astype(np.float32)
    if spoilt == "a few steps":
        device[::2, ::37] *= 1.01
    elif spoilt == "everything":
        device *= 1.01
    else:
        device[3, 5] = 6e4 if spoilt == "a huge value" else np.inf
    half = {"op": "matmul", "operands": "fp16", "output": "fp16"}
    stages = [
        {"name": "first", "inputs": ["x", "w1"], "actual": device.astype(np.float16), **half},
        {"name": "second", "inputs": ["first", "w2", "bias"], "actual": second, **half},
    ]
    tensors = {"x": x, "w1": w1, "w2": w2, "bias": bias}
    result = fb.diagnose({"version": 1, "tensors": tensors, "stage": stages}).to_dict()
    assert result["stages"][1]["against_reference"]["max_abs"] == 0
    assert result["stages"][1]["against_replay"]["max_abs"] != 0
