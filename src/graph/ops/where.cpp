#include "graph/ops/elementwise.hpp"

namespace fewbits::detail::diagnosis {
namespace {

FEWBITS_WIDE_LOOPS void run_where(const double* condition, const double* yes, const double* no,
                                  double* __restrict out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = pick_if(condition[i] != 0, yes[i], no[i]);
}

}  // namespace

Ops where_ops() { return {run_op<run_where, 3>("where", Accuracy::exact)}; }

}  // namespace fewbits::detail::diagnosis
