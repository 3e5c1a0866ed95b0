// The three ways in which the cast loop picks a neighbour. `i` is the index of a vector's first
// element in its run.

#if defined(FEWBITS_CAST_CAST_RULES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_CAST_RULES_INL
#undef FEWBITS_CAST_CAST_RULES_INL
#else
#define FEWBITS_CAST_CAST_RULES_INL
#endif

#include <hwy/highway.h>

#include <array>

#include "cast/draws/chance_table.hpp"
#include "cast/kernels.hpp"
#include "cast/lanes/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

template <class Lane, LaneMethod Method>
struct Fixed {
  using D = hn::ScalableTag<Lane>;
  using Cast = LaneCast<D>;
  static constexpr LaneMethod kMethod = Method;

  template <class T>
  explicit Fixed(const CastRun<T>& /*run*/) {}

  static HWY_INLINE auto encode(const Cast& cast, hn::Vec<D> x, std::size_t /*i*/) {
    return cast.template encode<Method>(x);
  }
  static HWY_INLINE auto ordinary_code(const Cast& cast, hn::Vec<D> x, std::size_t /*i*/) {
    return cast.template ordinary_code<Method>(x);
  }
  static HWY_INLINE auto ordinary_value(const Cast& cast, hn::Vec<D> x, std::size_t /*i*/) {
    return cast.template ordinary_value<Method>(x);
  }
};

template <class Lane>
struct PlainDraws {
  using D = hn::ScalableTag<Lane>;
  using DU = hn::RebindToUnsigned<D>;
  using Cast = LaneCast<D>;
  static constexpr LaneMethod kMethod = LaneMethod::general;

  const std::uint32_t* draws;

  template <class T>
  explicit PlainDraws(const CastRun<T>& run) : draws(run.draws) {}

  [[nodiscard]] HWY_INLINE auto encode(const Cast& cast, hn::Vec<D> x, std::size_t i) const {
    return cast.encode(x, load_widened(DU{}, draws + i));
  }
  [[nodiscard]] HWY_INLINE auto ordinary_code(const Cast& cast, hn::Vec<D> x, std::size_t i) const {
    return cast.ordinary_code(x, load_widened(DU{}, draws + i));
  }
  [[nodiscard]] HWY_INLINE auto ordinary_value(const Cast& cast, hn::Vec<D> x,
                                               std::size_t i) const {
    return cast.ordinary_value(x, load_widened(DU{}, draws + i));
  }
};

/// Looks each choice up in a ChanceTable, and leaves the few that are open to the definition.
template <class Lane>
struct ShapedDraws {
  using D = hn::ScalableTag<Lane>;
  using L = LaneBits<D>;
  using DU = typename L::DU;
  using Bits = typename L::Bits;
  using Word = hn::TFromD<DU>;

  const std::uint32_t* draws;
  const ChanceTable& table;

  template <class T>
  explicit ShapedDraws(const CastRun<T>& run)
      : draws(run.draws), table(ChanceTable::of(*run.noise)) {}

  [[nodiscard]] HWY_INLINE auto encode(const LaneCast<D>& cast, hn::Vec<D> x, std::size_t i) const {
    return cast.encode_choosing(x, GoesAway{draws + i, table});
  }

  struct GoesAway {
    const std::uint32_t* draws;
    const ChanceTable& table;

    HWY_INLINE typename L::Mask operator()(Bits fraction, typename L::Mask inexact) const {
      constexpr int kWordsInRow = sizeof(ChanceTable::Row) / sizeof(Word);
      const Bits rows =
          hn::IfThenElse(inexact, hn::ShiftRight<L::kBits - ChanceTable::kRowBits>(fraction),
                         L::word(ChanceTable::kExactRow));
      const Bits limits =
          hn::GatherIndex(DU{}, reinterpret_cast<const Word*>(table.rows()),
                          hn::BitCast(typename L::DI{}, hn::ShiftLeft<kWordsInRow - 1>(rows)));
      const Bits draw = hn::ShiftRight<32 - ChanceTable::kDrawBits>(load_widened(DU{}, draws));
      const auto stays = L::less(draw, limits & L::word(0xFFFF));
      const auto may_stay = L::less(draw, hn::ShiftRight<16>(limits));
      if (HWY_LIKELY(hn::AllFalse(DU{}, hn::AndNot(stays, may_stay)))) return hn::Not(stays);

      HWY_ALIGN std::array<Word, hn::MaxLanes(DU{})> row_of;
      HWY_ALIGN std::array<Word, hn::MaxLanes(DU{})> lanes;
      hn::Store(rows, DU{}, row_of.data());
      hn::Store(hn::ShiftRight<L::kBits - 32>(fraction), DU{}, lanes.data());
      table.decide(draws, row_of.data(), lanes.data(), lanes.size());
      return hn::Load(DU{}, lanes.data()) != L::word(0);
    }
  };
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
