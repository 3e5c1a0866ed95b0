"""CUDA tensors through the package's functions: pretend ones, and real ones in a CUDA build."""

import gc
from types import SimpleNamespace

import numpy as np
import pretend_gpu
import pytest

import fewbits as fb
from fewbits import _core, _cuda, _interop

FUNCTIONS = ("quantize", "encode", "decode", "block_quantize", "matmul")
REAL = ["torch", "cupy"] if _interop.has_cuda_back_end() else []
PRETEND = ["pretend-torch", "pretend-cupy"]
only_torch = pytest.mark.parametrize("gpu", ["pretend-torch", *REAL[:1]], indirect=True)
only_pretend = pytest.mark.parametrize("gpu", PRETEND, indirect=True)


@pytest.fixture(params=PRETEND + REAL)
def gpu(request, monkeypatch, require, skip_without):
    """The package's functions, with `put` and `get` to move NumPy arrays to the GPU and back."""
    pretend = request.param in PRETEND
    if pretend:
        _core._use_cuda(pretend_gpu.native.back_end)
    if request.param.endswith("torch"):
        torch = require("torch")
        if pretend:
            pretend_gpu.install_torch(monkeypatch, torch)
        else:
            skip_without(torch.cuda.is_available(), "PyTorch sees no GPU")
        put, get = lambda a: torch.from_numpy(np.array(a)).cuda(), lambda t: t.cpu().numpy()
    else:
        cupy = pretend_gpu.install_cupy(monkeypatch) if pretend else require("cupy")
        put, get = cupy.asarray, lambda array: array.get()
    functions = {name: getattr(fb, name) for name in FUNCTIONS}

    def same(tensor, expected):
        assert _interop.is_cuda_tensor(tensor)
        actual = get(tensor)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()

    yield SimpleNamespace(put=put, get=get, same=same, **functions)
    _core._use_cuda(None)
    _cuda.load_back_end()


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "bool"])
def test_casts_match_the_cpu(gpu, dtype):
    x = (normal(5, 67) * 100).astype(dtype)
    for fmt, options in [
        ("e4m3fn", {}),
        (fb.Format(5, 6), {"scale": 3, "rounding": "up", "overflow": "saturate"}),
        ("tf32@0.1", {"rounding": fb.Stochastic(7, offset=3, bits=9, density="logistic")}),
        ("e5m2", {"rounding": fb.Stochastic(bits=2, random=np.arange(67, dtype=">u2") % 4)}),
    ]:
        gpu.same(gpu.quantize(gpu.put(x), fmt, **options), fb.quantize(x, fmt, **options))
        codes, expected = gpu.encode(gpu.put(x), fmt, **options), fb.encode(x, fmt, **options)
        gpu.same(codes, expected)
        gpu.same(gpu.decode(codes, fmt, dtype=np.float16), fb.decode(expected, fmt, dtype="fp16"))


def test_views_scales_and_out(gpu):
    x, scale = normal(6, 40), np.linspace(0.1, 2, 5)
    tensor = gpu.put(x)
    view = gpu.quantize(x=tensor[1:, 3::2].swapaxes(0, 1), fmt="e3m2", scale=gpu.put(scale))
    gpu.same(view, fb.quantize(x[1:, 3::2].T, "e3m2", scale=scale))
    assert gpu.quantize(tensor, "mxfp4", out=tensor) is tensor
    gpu.same(tensor, fb.quantize(x, "mxfp4"))
    for small in (normal(), normal(0, 3)):
        gpu.same(gpu.encode(gpu.put(small), "e5m2"), fb.encode(small, "e5m2"))


@pytest.mark.parametrize("fmt", ["mxfp6-e2m3", "mxint8", "nvfp4", "e4m3fn@auto", "e5m2@auto-row"])
def test_block_formats_match_the_cpu(gpu, fmt):
    x, a = normal(70, 9), normal(4, 70, seed=1)
    tensor, expected = (
        gpu.block_quantize(gpu.put(x), fmt, axis=0),
        fb.block_quantize(x, fmt, axis=0),
    )
    gpu.same(tensor.codes, expected.codes)
    gpu.same(tensor.scales, expected.scales)
    gpu.same(tensor.T.dequantize(), expected.T.dequantize())
    gpu.same(gpu.matmul(gpu.put(a), tensor), fb.matmul(a, expected))
    gpu.same(gpu.quantize(tensor, "bf16"), fb.quantize(expected, "bf16"))
    for name in ("fmt", "shape", "block", "scale_format", "tensor_scale"):
        assert getattr(tensor, name) == getattr(tensor.cpu(), name) == getattr(expected, name)
    assert np.array_equal(tensor.cpu().dequantize(), expected.dequantize())


def test_matmul_matches_the_cpu(gpu):
    a, b, bias = normal(2, 3, 200), normal(200, 5, seed=1), normal(5, seed=2)
    options = {"operands": ["e4m3fn", "e5m2"], "accumulate": "h100,promote=128", "output": "bf16"}
    result = gpu.matmul(gpu.put(a), gpu.put(b), 0.5, bias=gpu.put(bias), **options)
    gpu.same(result, fb.matmul(a, b, 0.5, bias=bias, **options))


@only_torch
def test_torchs_own_types_and_gradients(gpu, torch):
    x = torch.from_numpy(normal(300))
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2fnuz):
        gpu.same(gpu.quantize(x.to(dtype).cuda(), "e2m3"), fb.quantize(x.to(dtype), "e2m3"))
    out = torch.zeros(300).to(torch.float8_e4m3fn).cuda()
    assert gpu.encode(x.cuda().requires_grad_(), torch.float8_e4m3fn, out=out) is out
    values = gpu.decode(out, "e4m3fn", dtype=torch.bfloat16)
    assert torch.equal(values.cpu(), x.to(torch.float8_e4m3fn).to(torch.bfloat16))


@only_pretend
def test_work_stays_on_the_frameworks_device_stream_and_memory(gpu):
    gc.collect()
    before, log = len(pretend_gpu.allocations), pretend_gpu.log
    x = gpu.put(normal(512, 512))
    log.stream = log.device = log.launches = log.to_host = 0
    result = gpu.encode(x, "e4m3fn")
    # A table's keys, its results, and the look-up.
    assert (log.stream, log.device, log.launches) == (pretend_gpu.STREAM, pretend_gpu.DEVICE, 3)
    gpu.quantize(x[:9], "mxfp4", rounding=fb.Stochastic())
    gpu.matmul(x[:2], x[:, :3], operands="e4m3fn@auto", accumulate="h100")
    assert log.to_host == 0
    with pytest.raises(ValueError, match="takes no"):
        gpu.matmul(x, x, accumulate="h100")
    assert not pretend_gpu.current_devices
    assert len(pretend_gpu.allocations) == before + 2
    del x, result
    assert len(pretend_gpu.allocations) == before


def test_errors(gpu):
    host = np.array([[1, np.nan], [2, 3]], np.float32)
    x = gpu.put(host)
    for error, words, call in [
        (ValueError, r"\[0, 1\] is NaN", lambda: gpu.encode(x, "e2m1")),
        (ValueError, "e4m3fn", lambda: gpu.encode(x, "e4m3fm")),
        (ValueError, "out has shape", lambda: gpu.quantize(x, "fp16", out=x[0])),
        (ValueError, "but out is on the CPU", lambda: gpu.quantize(x, "fp16", out=host)),
        (ValueError, "but x is on the CPU", lambda: gpu.quantize(host, "fp16", out=x)),
        (ValueError, "but scale is on the CPU", lambda: gpu.quantize(x, "fp16", scale=[1, 2])),
        (ValueError, "but b is on the CPU", lambda: gpu.matmul(x, host)),
        (
            ValueError,
            "but b is on the CPU",
            lambda: gpu.matmul(x, fb.block_quantize(host, "mxfp4")),
        ),
        (ValueError, "run exact on the CPU", lambda: gpu.matmul(x, x, accumulate="exact")),
        (TypeError, "real numbers", lambda: gpu.encode(gpu.put(host * 1j), "fp16")),
        (TypeError, "rounding must be", lambda: gpu.encode(x, "fp16", rounding=3)),
        (TypeError, "fmt must be", lambda: gpu.encode(host, x)),
        (TypeError, "from_dlpack", lambda: gpu.encode(pretend_gpu.ForeignArray(), "fp16")),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.parametrize("gpu", ["pretend-cupy"], indirect=True)
def test_tensors_on_two_gpus_are_refused(gpu):
    a, b = gpu.put(normal(2, 2)), gpu.put(normal(2, 2))
    b.device.id = 0
    with pytest.raises(ValueError, match=r"a is on cuda:1 \(cupy\), but b is on cuda:0"):
        gpu.matmul(a, b)


@only_pretend
def test_host_arguments_still_run_on_the_host(gpu):
    x = normal(9)
    assert np.array_equal(gpu.quantize(x, "e5m2", scale=np.float32(2)), fb.quantize(x, "e5m2@2"))
    assert np.array_equal(gpu.matmul([1, 2], [3, 4]), 11)


@only_torch
def test_out_on_a_gpu_bumps_its_version(gpu):
    x = gpu.put(normal(9))
    before = x._version
    gpu.quantize(x, "e5m2", out=x)
    assert x._version > before


@only_pretend
@pytest.mark.parametrize(("built", "advice"), [(False, "FEWBITS_CUDA=ON"), (True, "on the CPU")])
def test_the_cpu_functions_never_copy_a_cuda_tensor(gpu, monkeypatch, built, advice):
    monkeypatch.setattr(_interop, "has_cuda_back_end", lambda: built)
    if not built:
        _core._use_cuda(None)
    for x in (gpu.put(normal(3)), pretend_gpu.ForeignArray()):
        for call in (fb.gelu, lambda x: fb.quantize(x, "fp16"))[: 1 if built else 2]:
            with pytest.raises(ValueError, match=f"x is a CUDA tensor, but .*{advice}"):
                call(x)


def test_a_build_with_cuda_loads_its_back_end(python, request):
    code = """
import sys, pytest, pretend_gpu
sys.modules["fewbits._cuda_core"] = pretend_gpu.native
import fewbits as fb
cupy = pretend_gpu.install_cupy(pytest.MonkeyPatch())
print(fb.quantize(cupy.asarray([2.6]), "e2m1").get())
"""
    assert python("-c", code, cwd=request.path.parent).strip() == "[3.]"
