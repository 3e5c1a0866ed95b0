#include "matmul/driver.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <utility>

#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "fewbits/cast.hpp"
#include "matmul/chain/chain.hpp"
#include "matmul/device/devices.hpp"
#include "matmul/sum_rows.hpp"
#include "matmul/summation.hpp"
#include "matmul/tiling.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

// The matrices of two operands that meet. Where all of a's meet the same b, they are taken as one
// tall matrix, so that b is read once.
class Batch {
 public:
  Batch(const StoredOperand& a, const StoredOperand& b)
      : a_(a),
        b_(b),
        shape_(broadcast_shapes(a.batch_shape(), b.batch_shape())),
        size_{element_count(shape_), a.matrix(0).rows, a.matrix(0).columns, b.matrix(0).columns,
              b.matrix(0).late != nullptr} {
    if (element_count(b.batch_shape()) == 1) {
      size_.rows *= std::exchange(size_.batch, 1);
    }
  }

  [[nodiscard]] const ProductSize& size() const { return size_; }
  [[nodiscard]] bool is_scaled() const { return a_.is_scaled() || b_.is_scaled(); }

  [[nodiscard]] Product product(std::size_t index) const {
    const std::size_t in_a = index_in(a_.batch_shape(), index);
    const std::size_t in_b = index_in(b_.batch_shape(), index);
    Product product{a_.matrix(in_a), b_.matrix(in_b), a_.scales(in_a), b_.scales(in_b),
                    index * size_.rows * size_.columns};
    product.a.rows = size_.rows;
    return product;
  }

 private:
  [[nodiscard]] std::size_t index_in(const Shape& own, std::size_t index) const {
    std::size_t own_index = 0;
    std::size_t stride = 1;
    for (std::size_t back = 1; back <= own.size(); ++back) {
      const std::size_t extent = own[own.size() - back];
      own_index += index % extent * stride;
      stride *= extent;
      index /= shape_[shape_.size() - back];
    }
    return own_index;
  }

  const StoredOperand& a_;
  const StoredOperand& b_;
  Shape shape_;
  ProductSize size_;
};

// Casts results of type T to the output type, and hands them on. A type that takes its scales from
// the data must see all of them first.
template <class T>
class OutputCast {
 public:
  OutputCast(const NumberType& type, const Shape& shape, const OutputSink& sink)
      : type_(type), shape_(shape), sink_(sink) {
    if (type.chooses_scales()) {
      held_ = Tensor(ElementType::of<T>(), shape.empty() ? Shape{1} : shape);
      return;
    }
    caster_.emplace(type);
    caster_->fit_draws_to(shape);
    changes_values_ = !std::is_same_v<T, float> || type.format != Format::fp32() ||
                      type.scale != 1 || type.overflow_policy() != Overflow::ieee ||
                      caster_->is_stochastic();
  }

  void put(std::size_t first, T* values, std::size_t count) const {
    if (!caster_) {
      std::copy_n(values, count, reinterpret_cast<T*>(held_.data) + first);
      return;
    }
    if (changes_values_ && !caster_->quantize(values, count, values, first)) {
      const T* nan = std::find_if(values, values + count, [](T x) { return std::isnan(x); });
      const std::scoped_lock lock(mutex_);
      first_nan_ = std::min(first_nan_, first + static_cast<std::size_t>(nan - values));
    }
    hand_on(first, values, count);
  }

  void finish() const {
    if (first_nan_ != kNoNan) {
      fail("the result at {} is NaN, which {} cannot hold; use an output format with NaN",
           index_text(shape_, first_nan_), type_.format.to_string());
    }
    if (caster_) return;
    quantize(held_, held_, type_);
    const auto values = held_.template values<T>();
    parallel_for(values.size(), 16 * kRunLength, [&](std::size_t begin, std::size_t end) {
      hand_on(begin, &values[begin], end - begin);
    });
  }

 private:
  void hand_on(std::size_t first, const T* values, std::size_t count) const {
    alignas(64) std::array<float, kRunLength> run;
    for (std::size_t done = 0; done < count; done += kRunLength) {
      const std::size_t length = std::min(kRunLength, count - done);
      copy_with_one_nan(values + done, length, run.data());
      sink_(first + done, run.data(), length);
    }
  }

  static constexpr std::size_t kNoNan = SIZE_MAX;

  const NumberType& type_;
  const Shape& shape_;
  const OutputSink& sink_;
  std::optional<Caster> caster_;
  bool changes_values_ = true;
  Tensor held_;
  // The lowest index, so that the error does not depend on threads.
  mutable std::size_t first_nan_ = kNoNan;
  mutable std::mutex mutex_;
};

std::size_t first_output_of(const Tile& tile, std::size_t row) {
  const Product& product = *tile.product;
  return product.first_output + (tile.rows.begin + row) * product.b.columns + tile.columns.begin;
}

void read_tile(const Addend& addend, const Tile& tile, float* out) {
  for (std::size_t i = 0; i < tile.rows.size(); ++i) {
    addend.read(first_output_of(tile, i), tile.columns.size(), out + i * tile.stride, tile.stride);
  }
}

// Calls `body(tile, arrays)`, with `bytes_per_output` of the thread's memory for each place of the
// tile and of one more row.
template <class Body>
void for_each_tile_of(const Batch& batch, const TileLimits& limits, std::size_t bytes_per_output,
                      const Body& body) {
  for_each_tile(batch.size(), limits, [&](std::size_t index, Range rows, Range columns) {
    const Product product = batch.product(index);
    const std::size_t stride = round_up(columns.size(), kPanelColumns);
    const std::size_t own_bytes = (rows.size() + 1) * stride * bytes_per_output;
    std::byte* const memory = thread_scratch(own_bytes + limits.scratch_bytes);
    body(Tile{&product, rows, columns, stride, memory + own_bytes}, memory);
  });
}

void multiply_rounding_often(const Engine& engine, const Accumulator& accumulator,
                             Epilogue epilogue, const Batch& batch, const Addend& c,
                             const Addend& bias, const OutputCast<float>& output) {
  const Summation summation(engine, accumulator, batch.product(0), batch.is_scaled());
  for_each_tile_of(batch, summation.limits(), sizeof(float), [&](const Tile& tile, void* memory) {
    auto* const sums = static_cast<float*>(memory);
    float* const bias_row = bias ? sums + tile.rows.size() * tile.stride : nullptr;
    read_tile(c, tile, sums);
    const auto scales = summation.sum(tile, sums);
    for (std::size_t i = 0; i < tile.rows.size(); ++i) {
      const std::size_t first = first_output_of(tile, i);
      float* const row = sums + i * tile.stride;
      if (bias) bias.read(first, tile.columns.size(), bias_row, tile.stride);
      if (bias || batch.is_scaled() || epilogue == Epilogue::fused) {
        scale_and_add_bias(epilogue, row, scales.rows[i], scales.columns, bias_row, tile.stride);
      }
      output.put(first, row, tile.columns.size());
    }
  });
  output.finish();
}

void multiply_rounding_once(const ExactEngine& engine, const Batch& batch, const Addend& c,
                            const Addend& bias, const OutputCast<double>& output) {
  constexpr std::size_t kBytesPerOutput = sizeof(double) + 2 * sizeof(float);
  for_each_tile_of(batch, engine.limits(), kBytesPerOutput, [&](const Tile& tile, void* memory) {
    const std::size_t count = tile.rows.size() * tile.stride;
    auto* const results = static_cast<double*>(memory);
    auto* const c_tile = reinterpret_cast<float*>(results + count);
    float* const bias_tile = c_tile + count;
    std::fill_n(results, count, 0.0);
    if (c) read_tile(c, tile, c_tile);
    if (bias) read_tile(bias, tile, bias_tile);
    engine.compute(tile, c ? c_tile : nullptr, bias ? bias_tile : nullptr, results);
    for (std::size_t i = 0; i < tile.rows.size(); ++i) {
      output.put(first_output_of(tile, i), results + i * tile.stride, tile.columns.size());
    }
  });
  output.finish();
}

}  // namespace

OutputSink copy_into(const Tensor& result) {
  return [out = result.values<float>().data()](std::size_t first, const float* values,
                                               std::size_t count) {
    std::copy_n(values, count, out + first);
  };
}

Multiplier::Multiplier(const Format& a, const Format& b, const Accumulator& accumulator,
                       const NumberType& output, Epilogue epilogue)
    : accumulator_(accumulator), output_(output), epilogue_(epilogue) {
  using enum Accumulator::Kind;
  // `exact` tries the very draws that the output's cast will use.
  output_.rounding = with_seed(output.rounding);
  const ResolvedAccumulator resolved = resolve(accumulator, a, b);
  switch (accumulator.kind) {
    case fp32: engine_ = make_fp32_engine(); break;
    case rounded:
    case ipu: engine_ = make_rounded_engine(resolved.partials, resolved.step); break;
    case device: engine_ = make_device_engine(resolved.row); break;
    case exact:
      // The cast of a float64 would use all of the scale's digits, which no other product does.
      output_.scale = Caster(output_).scale_as<float>();
      exact_ = make_exact_engine(output_);
      break;
  }
}

void Multiplier::multiply(const StoredOperand& a, const StoredOperand& b, const Shape& shape,
                          const Addend& c, const Addend& bias, const OutputSink& sink) const {
  const Batch batch(a, b);
  const Scales of_a = a.scales(0);
  const Scales of_b = b.scales(0);
  const std::optional<DeviceRow> with_scales =
      block_scaled_row(accumulator_, {a.format(), of_a.format, of_a.k_block},
                       {b.format(), of_b.format, of_b.k_block});
  if (c && (with_scales ? of_a.tensor != 1 || of_b.tensor != 1 : batch.is_scaled())) {
    fail(
        "c starts the unscaled sum, so it needs operands whose scales are all 1; give it as the "
        "bias to add it after scaling");
  }
  if (element_count(shape) == 0) return;
  if (exact_) {
    multiply_rounding_once(*exact_, batch, c, bias, {output_, shape, sink});
    return;
  }
  const std::unique_ptr<Engine> scaling = with_scales ? make_device_engine(*with_scales) : nullptr;
  multiply_rounding_often(scaling ? *scaling : *engine_, accumulator_, epilogue_, batch, c, bias,
                          {output_, shape, sink});
}

}  // namespace fewbits::detail
