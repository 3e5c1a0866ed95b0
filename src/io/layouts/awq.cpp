// AWQ's GEMM version: codes and zero points packed along the outputs, even ones first.

#include <array>
#include "core/fail.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/packed.hpp"

namespace fewbits::detail {
namespace {

constexpr std::array<std::uint8_t, 8> kNibbleOfOutput{0, 4, 1, 5, 2, 6, 3, 7};

FileTensor read_awq(Claim& claim, std::size_t group) {
  const auto part = [&](const char* leaf) { return beside(claim.name(), leaf); };
  const auto codes = [&](const char* leaf) {
    const StoredArray words = transposed(claim.take_words(part(leaf), 4));
    const std::size_t outputs = words.shape.size() - 2;
    return packed_along(words, outputs, Format::integers(4, false),
                        words.shape[outputs] * kNibbleOfOutput.size(), kNibbleOfOutput);
  };
  if (claim.has(part("g_idx"))) fail("it has GPTQ's {}", quote(part("g_idx")));
  FileTensor tensor{claim.name(), codes("qweight")};
  Claim::add_level(tensor, Level::Role::scale, {group}, part("scales"),
                   transposed(claim.take_numbers(part("scales"))));
  Claim::add_level(tensor, Level::Role::zero, {group}, part("qzeros"), codes("qzeros"));
  return tensor;
}

Layout::Reader awq_reader(const Tree& settings) {
  const std::string version =
      normalised(text_setting(settings, "version", text_setting(settings, "format", "gemm")));
  if (version != "gemm") fail("the version is {}, and fewbits reads gemm", quote(version));
  const std::size_t bits = size_setting(settings, "bits", size_setting(settings, "w_bit", 4));
  if (bits != 4) fail("'bits' is {}, and fewbits reads 4", bits);
  const std::size_t group =
      size_setting(settings, "group_size", size_setting(settings, "q_group_size", 128));
  return [group](Claim& claim) { return read_awq(claim, group); };
}

}  // namespace

Layout awq_layout() { return {{"awq"}, &claim_qweight, &awq_reader}; }

}  // namespace fewbits::detail
