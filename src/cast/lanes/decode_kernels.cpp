#include "cast/kernels.hpp"
#include "cast/lanes/lane_methods.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cast/lanes/decode_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/lane_bytes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

/// Decodes whole vectors, and returns how many elements that was. A `Code` other than void is the
/// type of the codes, which spares the loop a branch.
template <class Lane, LaneMethod Method, class Code = void, class T>
std::size_t decode_vectors(const Format& format, const DecodeRun<T> run) {
  using D = hn::ScalableTag<Lane>;
  const hn::Rebind<T, D> dt;
  const LaneDecoder<D> decoder(format);
  const auto scale = hn::Set(dt, run.scale);
  const bool scaled = run.scales != nullptr || run.scale != 1;
  std::size_t i = 0;
  for (; i + hn::Lanes(dt) <= run.count; i += hn::Lanes(dt)) {
    hn::Vec<D> stored;
    if constexpr (std::is_void_v<Code>) {
      stored = decoder.template load<Method>(run.codes, i);
    } else {
      stored = decoder.decode(
          load_widened(hn::RebindToUnsigned<D>{}, static_cast<const Code*>(run.codes) + i));
    }
    auto values = narrowed(dt, stored);
    if (scaled) values *= run.scales != nullptr ? hn::LoadU(dt, run.scales + i) : scale;
    hn::StoreU(values, dt, run.out + i);
  }
  return i;
}

/// For any format that the lanes of T can decode.
template <class T>
HWY_NOINLINE std::size_t decode_any(const Format& format, const DecodeRun<T>& run) {
  constexpr LaneMethod kGeneral = LaneMethod::general;
  if constexpr (std::is_same_v<T, float>) {
    if (format.code_bytes() == 1) return decode_vectors<T, kGeneral, std::uint8_t>(format, run);
    if (format.code_bytes() == 2) return decode_vectors<T, kGeneral, std::uint16_t>(format, run);
  }
  return decode_vectors<T, kGeneral>(format, run);
}

/// One-byte codes, up to the tail or the first group with a special code.
template <class T>
HWY_NOINLINE std::size_t decode_ordinary_bytes(const Format& format, const DecodeRun<T> run) {
  const hn::ScalableTag<T> d;
  const ByteDecoder decoder(format);
  const auto* codes = static_cast<const std::uint8_t*>(run.codes);
  const auto scale = hn::Set(d, run.scale);
  const auto store = [&](hn::Vec<decltype(d)> stored, std::size_t at) HWY_ATTR {
    hn::StoreU(stored * (run.scales != nullptr ? hn::LoadU(d, run.scales + at) : scale), d,
               run.out + at);
  };
  std::size_t i = 0;
  for (; i + bytes::kGroup <= run.count && decoder.are_ordinary(codes + i); i += bytes::kGroup) {
    const bytes::FourVectors stored = decoder.load(codes + i);
    HWY_UNROLL(4)
    for (std::size_t k = 0; k < stored.size(); ++k) {
      if constexpr (std::is_same_v<T, float>) {
        store(stored[k], i + k * bytes::kLanes);
      } else {
        const hn::Half<bytes::Floats> half;
        store(hn::PromoteTo(d, hn::LowerHalf(half, stored[k])), i + k * bytes::kLanes);
        store(hn::PromoteTo(d, hn::UpperHalf(half, stored[k])),
              i + k * bytes::kLanes + hn::Lanes(d));
      }
    }
  }
  return i;
}

template <class T>
std::size_t decode_bytes(const Format& format, const DecodeRun<T>& run) {
  const auto part = [&](std::size_t first, std::size_t most) {
    return DecodeRun<T>{static_cast<const std::uint8_t*>(run.codes) + first,
                        std::min(most, run.count - first), run.out + first, run.scale,
                        run.scales != nullptr ? run.scales + first : nullptr};
  };
  std::size_t i = 0;
  while (run.count - i >= bytes::kGroup) {
    i += decode_ordinary_bytes(format, part(i, run.count));
    if (run.count - i < bytes::kGroup) break;
    i += decode_any(format, part(i, kAfterSpecial));
  }
  if (i == run.count) return i;
  // The last group may overlap the one before, unless that has overwritten its scales.
  if (i > 0 && run.scales != run.out &&
      decode_ordinary_bytes(format, part(run.count - bytes::kGroup, bytes::kGroup)) > 0) {
    return run.count;
  }
  return i + decode_any(format, part(i, run.count));
}

}  // namespace

std::size_t decode_to_doubles(const Format& format, const DecodeRun<double>& run) {
  if (lanes_decode_bytes(format)) return decode_bytes(format, run);
  return decode_any(format, run);
}

std::size_t decode_to_floats(const Format& format, const DecodeRun<float>& run) {
  if (!lanes_can_decode<float>(format)) {
    return decode_vectors<double, LaneMethod::general>(format, run);
  }
  if (lanes_decode_bytes(format)) return decode_bytes(format, run);
  switch (best_decoding_method<float>(format)) {
    case LaneMethod::half: return decode_vectors<float, LaneMethod::half>(format, run);
    case LaneMethod::by_shifting:
      return decode_vectors<float, LaneMethod::by_shifting>(format, run);
    default: return decode_any(format, run);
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
