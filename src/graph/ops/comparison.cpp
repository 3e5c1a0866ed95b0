#include "graph/ops/elementwise.hpp"

namespace fewbits::detail::diagnosis {
namespace {

template <class Compare>
OpDef comparison(std::string_view name) {
  return binary_op(name, Accuracy::exact,
                   [](double x, double y) { return pick_if(Compare()(x, y), 1, 0); });
}

}  // namespace

Ops comparison_ops() {
  // Equality holds between copies of one value, which a device rounds alike: it does not jump.
  return {comparison<std::equal_to<>>("eq"),
          comparison<std::not_equal_to<>>("ne"),
          jumping(comparison<std::less<>>("lt")),
          jumping(comparison<std::less_equal<>>("le")),
          jumping(comparison<std::greater<>>("gt")),
          jumping(comparison<std::greater_equal<>>("ge")),
          unary_op("not", Accuracy::exact, [](double x) { return pick_if(x == 0, 1, 0); })};
}

}  // namespace fewbits::detail::diagnosis
