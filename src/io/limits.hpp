#pragma once

#include <cstddef>
#include <cstdint>

namespace fewbits::detail {

// Files past these are refused before they cost time or memory. docs/files.md lists them.
inline constexpr std::size_t kLargestRank = 64;  // NumPy's own limit.
inline constexpr std::size_t kLargestNpyHeader = 1 << 20;
inline constexpr std::size_t kLargestJsonBytes = 100'000'000;  // The safetensors package's.
inline constexpr std::size_t kDeepestJson = 16;
inline constexpr std::size_t kMostJsonValues = 10'000'000;
inline constexpr std::size_t kLargestConfiguration = 16 << 20;
inline constexpr std::size_t kMostPatterns = 1000;
inline constexpr std::size_t kLongestPattern = 1000;
inline constexpr std::size_t kLargestGgufHeader = 256 << 20;  // Large vocabularies take 15 MiB.
inline constexpr std::size_t kMostGgufEntries = 100'000;
inline constexpr std::size_t kLongestGgufName = 65'535;
inline constexpr std::size_t kMostArchiveMembers = 1'000'000;
inline constexpr std::uint64_t kLargestInflatedMember = std::uint64_t{16} << 30;
inline constexpr std::uint64_t kLargestInflatedArchive = std::uint64_t{64} << 30;

}  // namespace fewbits::detail
