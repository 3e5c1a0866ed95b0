#include "cast/kernels.hpp"
#include "cast/lanes/lane_methods.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cast/lanes/decode_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/lane_decoder-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

/// Decodes whole vectors, and returns how many elements that was.
template <class Lane, LaneMethod Method, class T>
std::size_t decode_vectors(const Format& format, const DecodeRun<T> run) {
  using D = hn::ScalableTag<Lane>;
  const hn::Rebind<T, D> dt;
  const LaneDecoder<D> decoder(format);
  const auto scale = hn::Set(dt, run.scale);
  const bool scaled = run.scales != nullptr || run.scale != 1;
  std::size_t i = 0;
  for (; i + hn::Lanes(dt) <= run.count; i += hn::Lanes(dt)) {
    auto values = narrowed(dt, decoder.template load<Method>(run.codes, i));
    if (scaled) values *= run.scales != nullptr ? hn::LoadU(dt, run.scales + i) : scale;
    hn::StoreU(values, dt, run.out + i);
  }
  return i;
}

/// The same for one-byte codes, whose loop is short enough for its branches to show.
template <bool ScaleForEach>
std::size_t decode_bytes(const Format& format, const DecodeRun<float> run) {
  const hn::ScalableTag<float> d;
  const hn::ScalableTag<std::uint32_t> du;
  const LaneDecoder<hn::ScalableTag<float>> decoder(format);
  const auto* codes = static_cast<const std::uint8_t*>(run.codes);
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= run.count; i += hn::Lanes(d)) {
    const auto scale = ScaleForEach ? hn::LoadU(d, run.scales + i) : hn::Set(d, run.scale);
    hn::StoreU(decoder.decode(load_widened(du, codes + i)) * scale, d, run.out + i);
  }
  return i;
}

}  // namespace

std::size_t decode_to_doubles(const Format& format, const DecodeRun<double>& run) {
  return decode_vectors<double, LaneMethod::general>(format, run);
}

std::size_t decode_to_floats(const Format& format, const DecodeRun<float>& run) {
  if (!lanes_can_decode<float>(format)) {
    return decode_vectors<double, LaneMethod::general>(format, run);
  }
  if (format.code_bytes() == 1) {
    return (run.scales != nullptr ? decode_bytes<true> : decode_bytes<false>)(format, run);
  }
  switch (best_decoding_method<float>(format)) {
    case LaneMethod::half: return decode_vectors<float, LaneMethod::half>(format, run);
    case LaneMethod::by_shifting:
      return decode_vectors<float, LaneMethod::by_shifting>(format, run);
    default: return decode_vectors<float, LaneMethod::general>(format, run);
  }
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

template <class T>
std::size_t no_vectors(const Format& /*format*/, const DecodeRun<T>& /*run*/) {
  return 0;
}

template <class T>
void decode_by_definition(const Format& format, const DecodeRun<T>& run, std::size_t begin) {
  with_code_type(format, [&]<class Code>(Code) {
    for (std::size_t i = begin; i < run.count; ++i) {
      run.out[i] = scaled_up<T>(decode_value(format, static_cast<const Code*>(run.codes)[i]),
                                run.scales != nullptr ? run.scales[i] : run.scale);
    }
  });
}

}  // namespace

void decode_run(const Format& format, const DecodeRun<float>& run) {
  const auto vectors = FEWBITS_DISPATCH(decode_to_floats, &no_vectors<float>);
  decode_by_definition(format, run,
                       format.is_floating() ? vectors(format, run) : decode_integers(format, run));
}

void decode_run(const Format& format, const DecodeRun<double>& run) {
  const auto vectors = FEWBITS_DISPATCH(decode_to_doubles, &no_vectors<double>);
  decode_by_definition(format, run,
                       format.is_floating() ? vectors(format, run) : decode_integers(format, run));
}

}  // namespace fewbits::detail
#endif
