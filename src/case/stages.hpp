#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "fewbits/case.hpp"
#include "graph/node.hpp"

namespace fewbits::detail {

inline constexpr int kCaseVersion = 1;
inline constexpr std::size_t kLargestCaseFile = std::size_t{1} << 20;

inline const Shape& shape_of(const CaseTensor& tensor) {
  const auto* quantized = std::get_if<Quantized>(&tensor);
  return quantized != nullptr ? quantized->shape() : std::get<Tensor>(tensor).shape;
}

/// An accumulator, or a bare format to which the sum may be rounded at any interval.
Accumulator parse_permitted_sums(std::string_view text);

/// Throws Error unless the checkpoint has the stage's shape, but for how its rows are grouped.
void check_checkpoint(const Shape& checkpoint, const Shape& stage);
/// Throws Error unless there are stages, and one of them has an `actual`.
void check_stages(std::span<const Stage> stages);
void check_must_see(double must_see);

namespace diagnosis {

/// Throws Error if there is no such op.
const OpDef& op_of(const Stage& stage);

/// The names of all that a stage reads, with the tensors that its attributes name.
std::vector<std::string> inputs_of(const Stage& stage);

struct GraphOptions {
  bool only_shapes = false;    ///< The leaves need no values.
  bool takes_second = false;   ///< Ops with two legal algorithms take the second.
  bool without_casts = false;  ///< As a precise reference computes.
};

/// Turns a case's stages into nodes. It converts each tensor once.
class StageGraphs {
 public:
  /// Needs the tensors and the stages' names only. `input` must outlive this.
  explicit StageGraphs(const Case& input, GraphOptions options = {});

  /// The result of the next stage, from the tensors alone. Throws StageError.
  Ref add(std::size_t stage);

  /// Values for each stage that is not to be replayed, else null.
  using Known = std::vector<const CaseTensor*>;

  /// What leads from known values to a stage's checkpoint.
  struct Segment {
    Graph graph{};
    Indices stages{};         ///< That it replays, in order.
    Indices known{};          ///< The stages whose known values it starts from.
    bool has_second = false;  ///< An op took its second algorithm.
  };
  /// All stages must have been added.
  Segment segment(std::size_t stage, const Known& known, GraphOptions options = {});

  [[nodiscard]] const Shape& shape(std::size_t stage) const { return results_[stage]->shape; }
  [[nodiscard]] std::optional<std::size_t> find_stage(std::string_view name) const;

 private:
  [[nodiscard]] Ref input_named(std::size_t stage, const std::string& name) const;
  Ref expand(std::size_t index, std::vector<Ref> inputs, const GraphOptions& options,
             bool& took_second) const;
  Ref known_leaf(std::size_t stage, const CaseTensor& values);

  const Case& case_;
  std::map<std::string_view, Ref> leaves_;
  std::map<std::string_view, std::size_t> places_;  ///< The first stage of each name.
  std::vector<Ref> results_;
  std::map<const CaseTensor*, Ref> known_leaves_;
};

}  // namespace diagnosis
}  // namespace fewbits::detail
