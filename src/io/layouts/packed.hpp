#pragma once

#include <cstdint>
#include <span>

#include "io/stored.hpp"

// Other views of stored arrays. Nothing is read until a slab is asked for.
namespace fewbits::detail {

/// Integers of the format's width, as its codes.
StoredArray as_format(StoredArray array, const Format& format);

/// With the last two axes exchanged.
StoredArray transposed(StoredArray array);

/// The codes that the words along one axis hold as a little-endian bit stream, of which the first
/// `extent` count. With an `order`, code i of each `order.size()` is the stream's `order[i]`.
StoredArray packed_along(const StoredArray& words, std::size_t axis, const Format& format,
                         std::size_t extent, std::span<const std::uint8_t> order = {});

/// The same for all the codes along the last axis.
StoredArray packed_rows(const StoredArray& words, const Format& format,
                        std::span<const std::uint8_t> order = {});

}  // namespace fewbits::detail
