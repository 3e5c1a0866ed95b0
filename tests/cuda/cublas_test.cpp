// Real cuBLAS layers are healthy, so the diagnosis must say "rounding".

#include <cublasLt.h>

#include <memory>

#include "cuda/instructions.hpp"
#include "cuda/support.hpp"
#include "fewbits/diagnose.hpp"

namespace fewbits::test {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw Error(std::string("cuBLASLt: ") + cublasLtGetStatusString(status));
  }
}

template <class Object, class... Parameters, class... Arguments>
std::shared_ptr<Object> created(cublasStatus_t (*create)(Object**, Parameters...),
                                cublasStatus_t (*destroy)(Object*), Arguments... arguments) {
  Object* object = nullptr;
  check(create(&object, arguments...));
  return {object, destroy};
}

cudaDataType type_of(const Format& format) {
  if (format == Format::e4m3fn()) return CUDA_R_8F_E4M3;
  return format == Format::bf16() ? CUDA_R_16BF : CUDA_R_16F;
}

/// cuBLAS is column-major, so it sees the transpose of a row-major matrix.
auto layout_of(const TensorView& matrix) {
  return created(cublasLtMatrixLayoutCreate, cublasLtMatrixLayoutDestroy,
                 type_of(matrix.type.format), matrix.shape[1], matrix.shape[0], matrix.shape[1]);
}

/// x [m, k] times the transpose of w [n, k], plus the bias, in the bias's type. FP8 operands have
/// a scale each.
Tensor cublas_layer(const Tensor& x, const Tensor& w, const Tensor& bias, float x_scale,
                    float w_scale) {
  constexpr std::size_t kWorkspaceBytes = 32 << 20;
  const Tensor workspace = new_on_gpu(ElementType::of<std::uint8_t>(), {kWorkspaceBytes});
  const Tensor gpu_x = on_gpu(x);
  const Tensor gpu_w = on_gpu(w);
  const Tensor gpu_bias = on_gpu(bias);
  const Tensor gpu_x_scale = on_gpu(std::vector{x_scale});
  const Tensor gpu_w_scale = on_gpu(std::vector{w_scale});
  const Tensor y = new_on_gpu(bias.type, {x.shape[0], w.shape[0]});

  // y' = w x', so w is cuBLAS's A. Transposing A and not B is the one layout that FP8 allows.
  const auto handle = created(cublasLtCreate, cublasLtDestroy);
  const auto product =
      created(cublasLtMatmulDescCreate, cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    check(cublasLtMatmulDescSetAttribute(product.get(), attribute, bytes.data(), bytes.size()));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<void*>(gpu_bias.data));
  if (x.type.bytes == 1) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, static_cast<void*>(gpu_w_scale.data));
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, static_cast<void*>(gpu_x_scale.data));
  }

  // cuBLAS may split k, but must then add the parts in float32, as declared.
  const auto wishes = created(cublasLtMatmulPreferenceCreate, cublasLtMatmulPreferenceDestroy);
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(wishes.get(), attribute, &value, sizeof(value)));
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kWorkspaceBytes});
  wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
       std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

  const auto w_layout = layout_of(w);
  const auto x_layout = layout_of(x);
  const auto y_layout = layout_of(y);
  cublasLtMatmulHeuristicResult_t choice{};
  int choices = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle.get(), product.get(), w_layout.get(), x_layout.get(),
                                       y_layout.get(), y_layout.get(), wishes.get(), 1, &choice,
                                       &choices));
  if (choices == 0) throw Error("cuBLASLt has no kernel for this layer");
  const float alpha = 1;
  const float beta = 0;
  check(cublasLtMatmul(handle.get(), product.get(), &alpha, gpu_w.data, w_layout.get(), gpu_x.data,
                       x_layout.get(), &beta, y.data, y_layout.get(), y.data, y_layout.get(),
                       &choice.algo, workspace.data, kWorkspaceBytes, nullptr));
  return on_host(y);
}

void expect_rounding(const Format& operands, const Format& output, const Accumulator& accumulate,
                     float x_scale = 1, float w_scale = 1) {
  struct Size {
    std::size_t m, k, n;
  };
  for (const auto [m, k, n] : {Size{256, 768, 3072}, Size{256, 3072, 768}, Size{16, 8192, 256}}) {
    SCOPED_TRACE(detail::shape_text({m, k, n}));
    const Tensor x = stored_as(operands, random_floats({m, k}, 1));
    const Tensor w = stored_as(operands, random_floats({n, k}, 2, -4, -4));
    const Tensor bias = stored_as(output, random_floats({n}, 3));
    const auto with_scale = [&](const Tensor& codes, float scale) {
      return Quantized(codes, operands, Tensor::copy_of(TensorView(&scale, kFloat, {})));
    };
    Case layer{
        .tensors = {{"x", with_scale(x, x_scale)}, {"w", with_scale(w, w_scale)}, {"bias", bias}},
        .stages = {{.name = "y",
                    .inputs = {"x", "w", "bias"},
                    .attributes = {{"transpose_b", true}},
                    .operands = operands,
                    .accumulate = accumulate,
                    .output = output,
                    .actual = cublas_layer(x, w, bias, x_scale, w_scale)}}};
    const Diagnosis healthy = diagnose(layer);
    EXPECT_EQ(healthy.verdict, Verdict::rounding) << healthy.sentence;

    // The same declaration must still be strict enough to show a fault.
    layer.tensors.insert_or_assign("x", with_scale(x, x_scale * 1.0625F));
    EXPECT_EQ(diagnose(layer).verdict, Verdict::fault);
  }
}

TEST(CublasLayers, Fp16IsRounding) { expect_rounding(Format::fp16(), Format::fp16(), "fp32"); }

TEST(CublasLayers, Bf16IsRounding) { expect_rounding(Format::bf16(), Format::bf16(), "fp32"); }

TEST(CublasLayers, Fp8IsRounding) {
  if (compute_capability() < 89) GTEST_SKIP() << "this GPU has no FP8 unit";
  // Without fast accumulation cuBLAS promotes periodically. The interval on Ada is unmeasured.
  const char* accumulate = compute_capability() == 89 ? "ada,promote=128" : "h100,promote=128";
  expect_rounding(Format::e4m3fn(), Format::bf16(), accumulate, 0.75F, 0.3F);
}

}  // namespace
}  // namespace fewbits::test
