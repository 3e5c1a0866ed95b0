#pragma once

#include "case/stages.hpp"
#include "fewbits/diagnose.hpp"
#include "judge/assess.hpp"

namespace fewbits::detail::diagnosis {

/// The reference side of a case: given, or computed with exact sums and rounded at checkpoints.
class References {
 public:
  References(const Case& input, StageGraphs& graphs);

  Value of(std::size_t stage);
  /// Makes the reference from the work of a replay. One that starts from the case's tensors is it.
  void offer(std::size_t stage, const StageGraphs::Segment& segment, const Assessment& assessment);
  /// Whether a given reference follows from its inputs neither as declared nor in high precision.
  bool is_wrong(std::size_t stage, const Assessment& assessment);
  Crossings crossings(std::size_t stage, const StageDiagnosis& figures);

 private:
  Graph graph_of(std::size_t stage);
  void compute(std::size_t stage, const Graph& graph, const Memo& known);
  void keep(std::size_t stage, const Doubles& exact, std::optional<Cast> output);

  const Case& case_;
  StageGraphs& graphs_;
  std::vector<std::optional<CaseTensor>> values_;
};

}  // namespace fewbits::detail::diagnosis
