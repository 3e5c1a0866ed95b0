#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "fewbits/error.hpp"
#include "io/bytes.hpp"
#include "io/load.hpp"
#include "io/slabs.hpp"

namespace fewbits::test {

/// Input may be refused, but only by an Error whose message is one line that a terminal can show.
template <class Read>
void read_or_refuse(const Read& read) {
  try {
    read();
  } catch (const Error& error) {
    for (const char letter : std::string_view(error.what())) {
      if (static_cast<unsigned char>(letter) < ' ') std::abort();
    }
  }
}

inline detail::Bytes bytes_of(const std::uint8_t* data, std::size_t size) {
  return {{reinterpret_cast<std::byte*>(const_cast<std::uint8_t*>(data)), size}};
}

/// A safetensors file from "HEADER\nDATA", since most changes to a header break its stated length.
inline std::vector<std::uint8_t> with_header_length(const std::uint8_t* data, std::size_t size) {
  const std::uint64_t length = std::find(data, data + size, '\n') - data;
  const auto* length_bytes = reinterpret_cast<const std::uint8_t*>(&length);
  std::vector<std::uint8_t> file(length_bytes, length_bytes + sizeof length);
  file.insert(file.end(), data, data + length);
  if (length < size) file.insert(file.end(), data + length + 1, data + size);
  return file;
}

/// Whole, in slabs that begin within blocks and words, and as codes.
inline void read_every_way(const detail::FileTensor& tensor) {
  constexpr std::size_t kOddSlab = 27;
  if (!tensor.fault.empty()) return;
  detail::real_values(tensor);
  const detail::SlabReader reader(tensor, kOddSlab);
  reader.for_each([&](const detail::Slab& slab) { Tensor::copy_of(reader.values(slab)); });
  read_or_refuse([&] { static_cast<void>(detail::stored_codes(tensor).dequantize()); });
}

}  // namespace fewbits::test
