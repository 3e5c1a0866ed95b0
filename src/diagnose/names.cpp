#include "core/text.hpp"
#include "fewbits/diagnose.hpp"

namespace fewbits {

std::string_view to_string(Verdict verdict) {
  constexpr detail::Names<Verdict, 3> kNames{{
      {"rounding", Verdict::rounding},
      {"fault", Verdict::fault},
      {"undecided", Verdict::undecided},
  }};
  return detail::name_of(kNames, verdict);
}

std::string_view to_string(Cause cause) {
  constexpr detail::Names<Cause, 18> kNames{{
      {"scale", Cause::scale},
      {"k-tail", Cause::k_tail},
      {"missing-bias", Cause::missing_bias},
      {"transposed", Cause::transposed},
      {"accumulator", Cause::accumulator},
      {"rounding-mode", Cause::rounding_mode},
      {"flush-to-zero", Cause::flush_to_zero},
      {"overflow", Cause::overflow},
      {"activation-variant", Cause::activation_variant},
      {"region", Cause::region},
      {"mask", Cause::mask},
      {"layout", Cause::layout},
      {"constant", Cause::constant},
      {"offset", Cause::offset},
      {"missing-step", Cause::missing_step},
      {"order", Cause::order},
      {"non-finite", Cause::non_finite},
      {"unknown", Cause::unknown},
  }};
  return detail::name_of(kNames, cause);
}

}  // namespace fewbits
