#include "convert/layer_roles.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "io/configuration.hpp"
#include "io/layouts/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::array<std::string_view, 5> kTiedHeadNames{"lm_head", "embed_out", "proj_out",
                                                         "vocab_projector", "decoder"};

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

bool is_in_a_numbered_block(std::string_view name) {
  return std::ranges::adjacent_find(name, [](char dot, unsigned char next) {
           return dot == '.' && std::isdigit(next) != 0;
         }) != name.end();
}

bool has_a_row_for_each_token(const FileTensor& tensor, const Tree& configuration) {
  const Tree& text =
      configuration.contains("text_config") ? configuration["text_config"] : configuration;
  return text.contains("vocab_size") && text["vocab_size"] == tensor.array.shape[0];
}

}  // namespace

std::string_view role_of(const FileTensor& tensor, const Tree& configuration) {
  const std::string module = normalised(module_of(tensor.name));
  const std::string_view own = leaf_of(module);
  const Shape& shape = tensor.array.shape;
  if (leaf_of(tensor.name) == "bias" || tensor.name.ends_with("_bias")) return "bias";
  if (own.find("norm") != std::string::npos || own.starts_with("ln_")) return "norm";
  if (leaf_of(tensor.name) != "weight" || shape.size() != 2 || element_count(shape) == 0 ||
      !tensor.array.type.is_real()) {
    return "not a linear layer's weight";
  }
  const bool is_outside_blocks = !is_in_a_numbered_block(module);
  if (own == "lm_head" || (is_outside_blocks && (std::ranges::count(kTiedHeadNames, own) > 0 ||
                                                 is_one_of(own, {"output", "head", "score",
                                                                 "classifier", "qa_outputs"})))) {
    return kOutputHead;
  }
  if (own.find("emb") != std::string::npos || own.ends_with("codebook") ||
      leaf_of(module_of(module)).ends_with("embeddings") ||
      is_one_of(own, {"wte", "wpe", "shared", "relative_attention_bias"})) {
    return "embedding";
  }
  if (is_outside_blocks && has_a_row_for_each_token(tensor, configuration)) return kOutputHead;
  if (is_one_of(own, {"gate", "router", "shared_expert_gate"})) return "router of experts";
  // These keep [in, out] in a module of their own.
  if (is_one_of(text_setting(configuration, "model_type"),
                {"gpt2", "openai-gpt", "imagegpt", "decision_transformer"})) {
    return "Conv1D, which compressed-tensors does not load";
  }
  return {};
}

std::vector<std::string> tied_heads(const Tree& configuration) {
  const Tree classes = configuration.value("architectures", Tree());
  const bool is_usual = classes.is_array() && classes.size() == 1 && classes[0].is_string() &&
                        classes[0].get<std::string>().ends_with("ForCausalLM") &&
                        !configuration.contains("text_config");
  if (is_usual) return {"lm_head"};
  // Outside the numbered blocks, and under any prefix.
  return {"lm_head", fmt::format(R"(re:(\D*\.)?({})$)", joined(kTiedHeadNames, "|"))};
}

bool is_quantisation_parameter(const std::string& name) {
  for (const char* kind : {"_global_scale", "_scale_inv", "_scale", "_zero_point", "_g_idx"}) {
    if (const auto of = stem_of(leaf_of(name), kind)) {
      return is_one_of(*of, {"weight", "input", "output", "q", "k", "v", "kv", "prob"});
    }
  }
  return false;
}

}  // namespace fewbits::detail
