#include "convert/fused_layers.hpp"

#include "io/layouts/layout.hpp"

namespace fewbits::detail {

std::string fused_name(const std::string& name) {
  constexpr Names<std::string_view, 9> kFused{{{"q_proj", "qkv_proj"},
                                               {"k_proj", "qkv_proj"},
                                               {"v_proj", "qkv_proj"},
                                               {"gate_proj", "gate_up_proj"},
                                               {"up_proj", "gate_up_proj"},
                                               {"w1", "w13"},
                                               {"w3", "w13"},
                                               {"q_a_proj", "fused_qkv_a_proj"},
                                               {"kv_a_proj_with_mqa", "fused_qkv_a_proj"}}};
  const std::string_view module = module_of(name);
  for (const auto& [part, whole] : kFused) {
    if (leaf_of(name) == "weight" && leaf_of(module) == part) return beside(module, whole);
  }
  return {};
}

}  // namespace fewbits::detail
