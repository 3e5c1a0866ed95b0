#include "mlp/casts.hpp"

#include "cast/caster.hpp"
#include "cast/draws/streams.hpp"

namespace fewbits::detail {

[[gnu::cold]] MlpCasts::MlpCasts(const MlpOptions& options) {
  DrawStreams streams;
  x = streams.next(options.operands.a);
  w_up = streams.next(options.operands.b);
  up = streams.next(options.output);
  act = streams.next(options.output);
  hidden = streams.next(options.operands.a);
  w_down = streams.next(options.operands.b);
  down = streams.next(options.output);
  w_gate = streams.next(options.operands.b);
  gate = streams.next(options.output);
  if (act.is_unscaled()) {
    hidden = as_cast_of(ElementType::coded(act.format), hidden);
  }
}

}  // namespace fewbits::detail
