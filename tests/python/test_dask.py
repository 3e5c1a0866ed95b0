import multiprocessing
import pickle
import tracemalloc

import numpy as np
import pytest

import fewbits as fb

X = np.random.default_rng(0).standard_t(3, (5, 7, 100)).astype(np.float32)
CHUNKS = [(2, 7, 100), (2, 3, 100), (3, 4, 37), ((0, 5), 7, (10, 0, 90))]
CASTS = [
    ("e4m3fn", {}),
    ("e4m3fn", {"rounding": fb.Stochastic(7, offset=2**64 - 900, bits=3)}),
    ("bf16,rounding=stochastic,seed=7", {}),
    ("e2m1", {"rounding": fb.Stochastic(1), "scale": np.linspace(0.5, 2, 7)[:, None]}),
    ("e5m2", {"rounding": fb.Stochastic(bits=2, random=np.arange(100) % 4), "scale": 0.3}),
    ("e4m3fn@auto", {"rounding": fb.Stochastic(2)}),
    ("e4m3fn@auto-row", {"rounding": "up"}),
    ("e2m3@auto-row", {"rounding": fb.Stochastic(5)}),
    ("e2m3@auto-row", {"rounding": fb.Stochastic(bits=2, random=np.arange(100) % 4)}),
    ("mxfp4", {"rounding": fb.Stochastic(3)}),
    ("nvfp4,rounding=stochastic,seed=4", {}),
    ("uint4@auto", {}),
    ("uint8@auto-row", {"rounding": fb.Stochastic(6)}),
    ("int4,group=24", {"rounding": fb.Stochastic(6)}),
    ("e4m3fn,block=4x48", {}),
    ("nvfp4,block=2x16", {"rounding": fb.Stochastic(8)}),
]


@pytest.fixture
def da(require):
    return require("dask.array")


@pytest.fixture
def quantize(da, require):
    return require("fewbits.dask").quantize


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("fmt", "options"), CASTS)
def test_any_chunks_give_the_bits_of_one_call(da, quantize, fmt, options):
    for chunks in CHUNKS:
        lazy = quantize(da.from_array(X, chunks=chunks), fmt, **options)
        assert_same_bits(lazy.compute(), fb.quantize(X, fmt, **options))


@pytest.mark.parametrize("x", [np.float64(0.3), np.zeros((0, 4)), np.arange(9, dtype=np.int16)])
def test_scalars_empty_arrays_and_integers(quantize, x):
    fmt = "e2m1,rounding=stochastic,seed=1"
    assert_same_bits(np.asarray(quantize(x, fmt).compute()), fb.quantize(x, fmt))


def test_a_fresh_seed_is_fixed_when_the_graph_is_built(da, quantize):
    x = da.from_array(X, chunks=CHUNKS[2])
    first, second = (quantize(x, "e2m1", rounding="stochastic") for _ in range(2))
    assert_same_bits(first.compute(), first.compute())
    assert (first != second).any().compute()


def test_wrong_arguments_are_reported_at_once(da, quantize):
    x = da.from_array(X, chunks=2)
    with pytest.raises(ValueError, match="unknown rounding"):
        quantize(x, "fp16", rounding="sideways")
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        quantize(x[x > 0], "fp16")


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float16, np.float64])
def test_row_scales_of_any_type_and_beside_values_that_are_not_finite(da, quantize, dtype):
    x = np.array([[-128, 3, 5, 7], [1, 2, 3, 99]]).astype(dtype)
    if x.dtype.kind == "f":
        x[1, :2] = np.nan, np.inf
    lazy = quantize(da.from_array(x, chunks=1), "e5m2@auto-row")
    assert_same_bits(lazy.compute(), fb.quantize(x, "e5m2@auto-row"))


@pytest.mark.parametrize("fmt", ["e4m3fn@auto", "e4m3fn@auto-row", "nvfp4"])
@pytest.mark.parametrize("shape", [(64, 1), (1, 64)])
def test_memory_does_not_grow_with_the_array(da, quantize, fmt, shape):
    x = da.random.default_rng(0).random((256 * shape[0], 256 * shape[1]), chunks=256)
    total = quantize(x.rechunk(256 if shape[0] > 1 else (256, 128))[1:], fmt).sum()
    tracemalloc.start()
    total.compute(scheduler="threads", num_workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 3


@pytest.mark.parametrize("rounding", [None, fb.Stochastic(0)])
def test_an_errors_index_counts_in_the_whole_array(da, quantize, rounding):
    x = X.copy()
    x[4, 5, 80] = np.nan
    with pytest.raises(ValueError, match=r"at \[4, 5, 80\] is NaN"):
        quantize(da.from_array(x, chunks=CHUNKS[2]), "e2m1", rounding=rounding).compute()


def test_a_mask_is_refused(da, quantize):
    masked = np.ma.masked_greater(X, 1)
    undeclared = da.from_array(X).map_blocks(np.ma.masked_greater, 1, meta=X[:0, :0, :0])
    for x in (masked, da.from_array(masked), undeclared):
        with pytest.raises(TypeError, match="mask would be lost"):
            quantize(x, "fp16").compute()


def test_two_worker_processes_give_the_bits_of_one_call(da, quantize, require):
    distributed = require("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        assert len(client.nthreads()) == 2
        for fmt, options in [*CASTS[1::2], (fb.Format(3, 4), {"rounding": fb.Stochastic(5)})]:
            lazy = quantize(da.from_array(X, chunks=CHUNKS[2]), fmt, **options)
            assert_same_bits(lazy.compute(), fb.quantize(X, fmt, **options))
        held = (da.from_array(X, chunks=CHUNKS[2]) + 0).persist()
        for x in (held, held * 1, held.rechunk(3, method="p2p").rechunk(50)):
            assert_same_bits(quantize(x, "nvfp4").compute(), fb.quantize(X, "nvfp4"))


def largest_rounded(count):
    return fb.quantize(np.full(count, 5.2, np.float32), "e2m1").max()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_children_can_cast():
    assert largest_rounded(1 << 21) == 6
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        assert pool.map_async(largest_rounded, [1 << 21] * 8, 1).get(timeout=60) == [6] * 8


@pytest.mark.parametrize("name", ["quantize", "matmul", "gelu", "choose_scale"])
def test_functions_can_be_sent_to_workers(name):
    assert pickle.loads(pickle.dumps(getattr(fb, name))) is getattr(fb, name)
