#include <algorithm>
#include <vector>

#include "case/stages.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {

Accumulator parse_permitted_sums(std::string_view text) {
  for (const char* format : {"fp16", "float16", "bf16", "bfloat16", "tf32"}) {
    if (same_name(text, format)) return Accumulator::parse(std::string(format) + "/1");
  }
  return Accumulator::parse(text);
}

void check_must_see(double must_see) {
  if (!(must_see > 0)) fail("must_see is a relative error above 0, such as 0.1, not {}", must_see);
}

void check_checkpoint(const Shape& checkpoint, const Shape& stage) {
  const bool same_rows = checkpoint.size() <= 1 || stage.empty() ||  //
                         checkpoint.back() == stage.back();
  if (same_rows && element_count(checkpoint) == element_count(stage)) return;
  const bool reversed = std::ranges::equal(checkpoint, stage | std::views::reverse);
  fail("its shape is {}, but the stage gives {}{}", shape_text(checkpoint), shape_text(stage),
       reversed ? "; was it saved transposed?" : "");
}

void check_stages(std::span<const Stage> stages) {
  if (stages.empty()) fail("there is no stage; add a [[stage]] with name, op and inputs");
  if (std::ranges::none_of(stages, [](const Stage& stage) { return stage.actual.has_value(); })) {
    fail("no stage has an 'actual', so there is nothing to judge; give the device's output");
  }
}

}  // namespace detail

std::vector<Shape> validate(const Case& input) {
  detail::check_must_see(input.must_see);
  detail::diagnosis::StageGraphs graphs(input, {.only_shapes = true});
  std::vector<Shape> shapes;
  for (const Stage& stage : input.stages) {
    const char* part = "";
    try {
      shapes.push_back(graphs.add(shapes.size())->shape);
      part = "actual: ";
      if (stage.actual) detail::check_checkpoint(detail::shape_of(*stage.actual), shapes.back());
      part = "reference: ";
      if (stage.reference) {
        detail::check_checkpoint(detail::shape_of(*stage.reference), shapes.back());
      }
    } catch (const Error& error) {
      detail::fail("stage {}: {}{}", detail::quote(stage.name), part, error.what());
    }
  }
  detail::check_stages(input.stages);
  return shapes;
}

}  // namespace fewbits
