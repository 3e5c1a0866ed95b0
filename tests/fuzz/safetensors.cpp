#include "io/safetensors.hpp"

#include "fuzz.hpp"
#include "io/layouts/foreign.hpp"
#include "io/layouts/native.hpp"

namespace {

using namespace fewbits;

void read_all(const std::uint8_t* data, std::size_t size) {
  auto file = detail::from_native_layout(detail::read_safetensors(test::bytes_of(data, size)));
  detail::mark_foreign_scales(file);
  for (const auto& tensor : file.tensors) test::read_every_way(tensor);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  test::read_or_refuse([&] { read_all(data, size); });

  const auto file = test::with_header_length(data, size);
  test::read_or_refuse([&] { read_all(file.data(), file.size()); });

  test::read_or_refuse([&] { detail::parse_shard_index(test::bytes_of(data, size).text()); });
  return 0;
}
