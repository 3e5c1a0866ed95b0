// The input is "CONFIGURATION\nHEADER\nDATA": a config.json, and the safetensors file beside it.

#include "io/configuration.hpp"

#include <algorithm>

#include "fuzz.hpp"
#include "io/layouts/layouts.hpp"
#include "io/safetensors.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fewbits;
  const std::size_t length = std::find(data, data + size, '\n') - data;
  const std::size_t rest = std::min(length + 1, size);
  const auto bytes = test::with_header_length(data + rest, size - rest);
  test::read_or_refuse([&] {
    const auto configuration = detail::parse_configuration(test::bytes_of(data, length).text());
    detail::configuration_text(configuration);
    const auto settings = detail::quantisation_in(configuration);
    auto file = detail::read_safetensors(test::bytes_of(bytes.data(), bytes.size()));
    detail::apply_layouts(file, settings);
    for (const auto& tensor : file.tensors) test::read_every_way(tensor);
  });
  return 0;
}
