import ml_dtypes
import numpy as np
import pytest

import fewbits as fb

TYPES = {"e4m3fn": ml_dtypes.float8_e4m3fn, "e2m1": ml_dtypes.float4_e2m1fn}


def samples(kind, count):
    rng = np.random.default_rng(count)
    return (rng.standard_normal(count) if kind == "normal" else rng.standard_t(2, count)).astype(
        "f"
    )


def squared_error(x, fmt, scale):
    largest, scale = float(ml_dtypes.finfo(TYPES[fmt]).max), np.float32(scale)
    stored = np.clip(x / scale, -largest, largest).astype(TYPES[fmt]).astype(np.float32)
    return ((stored * scale - x.astype(np.float64)) ** 2).sum()


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), ()])
def test_the_largest_magnitude_maps_to_the_largest_value(axis):
    x = samples("normal", 6 * 50 * 70).reshape(6, 50, 70)
    want = abs(x).max(axis, keepdims=axis is not None) / np.float32(448)
    scale = fb.choose_scale(x, "e4m3fn", axis=axis)
    assert np.shape(scale) == want.shape
    np.testing.assert_array_equal(scale, want)
    power = fb.choose_scale(x, "e4m3fn", axis=axis, power_of_two=True)
    np.testing.assert_array_equal(power, 2 ** np.ceil(np.log2(want)))


def test_a_power_of_two_never_clips():
    assert fb.choose_scale([448], "e4m3fn", power_of_two=True) == 1
    assert fb.choose_scale([np.nextafter(448, 449)], "e4m3fn", power_of_two=True) == 2


@pytest.mark.parametrize("count", [50, 6000])
@pytest.mark.parametrize("kind", ["normal", "heavy"])
@pytest.mark.parametrize("fmt", TYPES)
def test_least_squared_error_against_a_plain_search(fmt, kind, count):
    x = samples(kind, count)
    best_power = min(squared_error(x, fmt, 2.0**s) for s in range(-20, 20))
    power = fb.choose_scale(x, fmt, method="mse", power_of_two=True)
    assert np.frexp(power)[0] == 0.5
    assert squared_error(x, fmt, power) == best_power

    fitting = fb.choose_scale(x, fmt)
    best = min(squared_error(x, fmt, s) for s in fitting * np.geomspace(1 / 16, 4, 1500))
    error = squared_error(x, fmt, fb.choose_scale(x, fmt, method="mse"))
    assert error <= min(1.01 * best, best_power, squared_error(x, fmt, fitting))


def search_with_exact_errors(x, fmt):
    """The least error among the scales that docs/scales.md says are tried."""
    info = fb.Format.parse(fmt)
    wide, reach = x.astype(np.float64), max(info.max, -info.lowest)

    def trial(scale):
        scale = float(np.float32(scale))
        return ((fb.quantize(x, fmt, scale=scale, overflow="saturate") - wide) ** 2).sum(), scale

    def grid(low, high, steps):
        return [trial(high - (high - low) * i / steps) for i in range(steps)]

    def descend(tried, high, steps):
        while (np.maximum(abs(wide) - high * reach, 0) ** 2).sum() < min(tried)[0]:
            tried, high = tried + grid(high / 2, high, steps), high / 2
        return tried

    power, fitting = fb.choose_scale(x, fmt, power_of_two=True), fb.choose_scale(x, fmt)
    steps = 128 if x.size <= 4096 else 64
    powers = descend([trial(power)], power / 2, 1)
    tried = descend([trial(fitting), min(powers, key=lambda t: t[0])], 2 * fitting, steps)
    for count, side in ((4, 1 / steps), (1, 0.2 / steps)):
        for _, centre in sorted(tried)[:count]:
            tried += grid(centre * (1 - side), centre * (1 + side), 9)
    return min(tried)[0], trial


@pytest.mark.parametrize("count", [16, 1000, 30_000])
@pytest.mark.parametrize(
    "fmt", ["e4m3fn", "e2m1", "int8", "int4", "int8,zero=20", "int4,zero=2", "nf4", "fp16"]
)
def test_bounds_never_cost_the_search_its_best_scale(fmt, count):
    normal = samples("normal", count)
    coarse = normal.astype(ml_dtypes.bfloat16).astype(np.float32)
    for x in (normal, samples("heavy", count), coarse, np.maximum(normal, 0, dtype=np.float64)):
        least, trial = search_with_exact_errors(x, fmt)
        # NumPy adds the squares in another order.
        assert trial(fb.choose_scale(x, fmt, method="mse"))[0] <= least * (1 + 1e-13)


def test_each_row_gets_its_own_least_error():
    x = samples("heavy", 1200).reshape(300, 4)
    scales = fb.choose_scale(x, "e2m1", method="mse", axis=0)
    assert scales.tolist() == [[fb.choose_scale(c, "e2m1", method="mse") for c in x.T]]


@pytest.mark.parametrize("power_of_two", [False, True])
@pytest.mark.parametrize("method", ["max", "mse"])
def test_the_scale_is_always_usable(method, power_of_two):
    def choose(x, **options):
        return fb.choose_scale(x, "e2m1", method=method, power_of_two=power_of_two, **options)

    assert choose([]) == choose([0, -0.0]) == choose([np.nan]) == 1
    assert choose([np.nan, -np.inf, 12, 1]) == 2
    assert choose(np.zeros((2, 0)), axis=1).tolist() == [[1], [1]]
    for extreme in (1e-300, 1e-45, 3e38, 1e300):
        assert 0 < np.float32(choose([extreme])) < np.inf


@pytest.mark.parametrize(
    ("fmt", "options", "message"),
    [
        ("mxfp4", {}, "plain format"),
        ("e2m1", {"method": "rms"}, "unknown method"),
        ("e2m1", {"axis": 2}, "no axis 2"),
        ("e2m1", {"axis": (0, -1)}, "twice"),
        ("e8m0", {"method": "mse"}, "method max"),
    ],
)
def test_wrong_arguments(fmt, options, message):
    with pytest.raises(ValueError, match=message):
        fb.choose_scale([1.0], fmt, **options)
