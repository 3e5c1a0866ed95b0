#include "io/gguf.hpp"

#include "fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace fewbits;
  test::read_or_refuse([&] {
    for (const auto& tensor : detail::read_gguf_shard(test::bytes_of(data, size)).tensors) {
      test::read_every_way(tensor);
    }
  });
  return 0;
}
