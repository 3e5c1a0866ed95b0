"""Arrays whose memory is not simply their values."""

import numpy as np
import pytest

import fewbits as fb


class Exporter:
    """Has DLPack and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize(
    "dtype",
    [
        *("bool", "int16", "uint8", "float16", "float32", "float64", "bfloat16"),
        *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    ],
)
def test_every_type_comes_through_dlpack(torch, dtype):
    x = torch.linspace(1, 99, 24).reshape(4, 6).to(getattr(torch, dtype))[1:, ::2].T
    assert np.array_equal(fb.quantize(Exporter(x), "fp32"), x.float())


def test_dlpack_as_out_is_written_unless_it_is_read_only(torch):
    out = torch.zeros(2, dtype=torch.bfloat16)
    fb.quantize([2.6, -0.4], "e2m1", out=Exporter(out))
    assert out.tolist() == [3, -0.5]
    frozen = np.frombuffer(bytes(8), np.float32)
    assert fb.quantize(Exporter(frozen), "e2m1").tolist() == [0, 0]
    with pytest.raises(ValueError, match="read-only"):
        fb.quantize([1, 2], "e2m1", out=Exporter(frozen))


def test_a_negating_view_is_read_but_not_written(torch):
    view = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert fb.quantize(view, "fp16").tolist() == [-2, -4]
    with pytest.raises(ValueError, match="resolve_neg"):
        fb.quantize([1, 2], "fp16", out=view)


def test_autograd_notices_that_out_overwrote_a_saved_tensor(torch):
    for write in [
        lambda out: fb.quantize([5, 6], "fp16", out=out),
        lambda out: fb.gelu([5, 6], out=out),
        lambda out: fb.block_quantize([5, 6], "mxfp4").dequantize(out=out),
    ]:
        saved = torch.ones(2)
        loss = (torch.ones(2, requires_grad=True) * saved).sum()
        write(saved[:])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        assert fb.quantize([2.6], "e2m1", out=torch.ones(1)).item() == 3


def test_an_out_whose_elements_share_memory_is_refused(torch):
    with pytest.raises(ValueError, match="broadcast along axis 0"):
        fb.quantize([1, 2], "fp16", out=torch.zeros(1).expand(2))


def test_an_out_must_have_the_stated_dtype():
    with pytest.raises(ValueError, match="dtype is fp16, but out holds"):
        fb.block_quantize([5, 6], "mxfp4").dequantize("float16", out=np.zeros(2))


def test_complex_and_sparse_tensors_are_refused_by_name(torch):
    for x in (torch.tensor([1j]).conj(), Exporter(torch.tensor([1j])), torch.ones(2).to_sparse()):
        with pytest.raises(TypeError, match=r"^x (must hold real numbers|is sparse)"):
            fb.quantize(x, "fp16")


def test_a_mask_is_refused_inside_lists_and_lazy_arrays(require):
    masked = np.ma.masked_greater([1.0, 1e9], 2)
    for x in ([masked], [[1.0, np.ma.masked]], require("dask.array").from_array(masked)):
        with pytest.raises(TypeError, match="mask would be lost"):
            fb.quantize(x, "fp16")
