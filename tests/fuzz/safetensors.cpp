#include "io/safetensors.hpp"

#include <algorithm>
#include <vector>

#include "fuzz.hpp"
#include "io/layouts/foreign.hpp"
#include "io/layouts/native.hpp"
#include "io/load.hpp"
#include "io/slabs.hpp"

namespace {

using namespace fewbits;

void read_all(const std::uint8_t* data, std::size_t size) {
  auto file = detail::from_native_layout(detail::read_safetensors(test::bytes_of(data, size)));
  detail::mark_foreign_scales(file);
  for (const auto& tensor : file.tensors) {
    detail::real_values(tensor);
    const detail::SlabReader reader(tensor, 32);
    reader.for_each([&](const detail::Slab& slab) { Tensor::copy_of(reader.values(slab)); });
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  test::read_or_refuse([&] { read_all(data, size); });

  // Most changes to a header break its stated length, so also try "HEADER\nDATA" with a true one.
  const std::uint64_t length = std::find(data, data + size, '\n') - data;
  const auto* length_bytes = reinterpret_cast<const std::uint8_t*>(&length);
  std::vector<std::uint8_t> file(length_bytes, length_bytes + sizeof length);
  file.insert(file.end(), data, data + length);
  if (length < size) file.insert(file.end(), data + length + 1, data + size);
  test::read_or_refuse([&] { read_all(file.data(), file.size()); });

  test::read_or_refuse([&] { detail::parse_shard_index(test::bytes_of(data, size).text()); });
  return 0;
}
