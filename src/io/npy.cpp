#include "io/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/limits.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Form = StoredType::Form;

constexpr Names<StoredType, 13> kNumpyTypes{{
    {"f4", {ElementType::of<float>()}},
    {"f8", {ElementType::of<double>()}},
    {"f2", {ElementType::coded(Format::fp16())}},
    {"i1", {ElementType::of<std::int8_t>()}},
    {"i2", {ElementType::of<std::int16_t>()}},
    {"i4", {ElementType::of<std::int32_t>()}},
    {"i8", {ElementType::of<std::int64_t>()}},
    {"u1", {ElementType::of<std::uint8_t>()}},
    {"u2", {ElementType::of<std::uint16_t>()}},
    {"u4", {ElementType::of<std::uint32_t>()}},
    {"u8", {ElementType::of<std::uint64_t>()}},
    {"b1", {ElementType::of<std::uint8_t>(), Form::boolean}},
    {"c8", {ElementType::of<std::uint64_t>(), Form::complex64}},
}};

/// What NumPy writes for ml_dtypes' arrays. We read these, and never write them.
constexpr Names<StoredType, 3> kMlDtypesTypes{{
    {"f1", {ElementType::coded(Format::e5m2())}},
    {"V1", {ElementType::of<std::uint8_t>(), Form::untyped}},
    {"V2", {ElementType::of<std::uint16_t>(), Form::untyped}},
}};

void set_type(NpyHeader& header, std::string_view descr) {
  const bool has_order = descr.find_first_of("<>|=") == 0;
  const std::string_view code = descr.substr(has_order ? 1 : 0);
  header.big_endian = descr.starts_with('>');
  const auto take_from = [&](const auto& types) {
    const auto found = std::ranges::find(types, code, [](const auto& type) { return type.first; });
    if (found != types.end()) header.type = found->second;
    return found != types.end();
  };
  if (code.starts_with('O')) {
    fail("it holds pickled Python objects, which fewbits never loads; save a numeric array");
  }
  if (descr == ">c8" || !(take_from(kNumpyTypes) || take_from(kMlDtypesTypes))) {
    fail("its NumPy type {} is not a real number of at most 64 bits; save it as float32",
         quote(descr));
  }
}

/// Reads the Python dictionary literal of a header. It has no nesting, and so no recursion.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string_view> seen;
    expect("{");
    read_items_until("}", [&] {
      const std::string_view key = string();
      expect(":");
      if (!seen.insert(key).second) fail("its .npy header has {} twice", quote(key));
      read_value(key, header);
    });
    if (seen.size() != 3) fail("its .npy header lacks descr, fortran_order or shape");
    skip_space();
    if (!rest_.empty()) fail_expecting("nothing more");
    return header;
  }

 private:
  void read_value(std::string_view key, NpyHeader& header) {
    if (key == "descr") {
      if (take("[")) fail("it holds a structured array; save each field as an array of its own");
      set_type(header, string());
    } else if (key == "fortran_order") {
      header.fortran_order = take("True");
      if (!header.fortran_order) expect("False");
    } else if (key == "shape") {
      expect("(");
      read_items_until(")", [&] { header.shape.push_back(extent()); });
    } else {
      fail("its .npy header has the unknown key {}", quote(key));
    }
  }

  template <class Read>
  void read_items_until(std::string_view close, const Read& read) {
    while (!take(close)) {
      read();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view string() {
    skip_space();
    const std::size_t close = rest_.find_first_of("'\"") == 0 ? rest_.find(rest_[0], 1) : kNone;
    if (close == kNone) fail_expecting("a quoted text");
    const std::string_view text = rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    return text;
  }

  std::size_t extent() {
    skip_space();
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) fail_expecting("an extent from 0 to 2^64 - 1");
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    take("L");  // Python 2's long integers.
    return value;
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }
  bool take(std::string_view token) {
    skip_space();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }
  void expect(std::string_view token) {
    if (!take(token)) fail_expecting(quote(token));
  }
  [[noreturn]] void fail_expecting(std::string_view what) const {
    fail("its .npy header is damaged: expected {} at {}", what, quote(rest_.substr(0, 20)));
  }

  static constexpr std::size_t kNone = std::string_view::npos;
  std::string_view rest_;
};

constexpr std::size_t kLengthOffset = kNpyMagic.size() + 2;

std::size_t length_bytes(std::string_view prefix) { return prefix[kNpyMagic.size()] == 1 ? 2 : 4; }

}  // namespace

std::size_t npy_data_offset(std::string_view prefix) {
  if (!kNpyMagic.starts_with(prefix.substr(0, kNpyMagic.size()))) {
    fail("it does not begin like a .npy file; if it is a raw dump, give it another ending");
  }
  if (prefix.size() < kNpyPrefixBytes) fail("it is cut off inside its header");
  const int major = static_cast<unsigned char>(prefix[kNpyMagic.size()]);
  if (major < 1 || major > 3) fail("it has .npy version {}, and fewbits reads 1 to 3", major);
  const std::size_t length = little_endian(prefix.substr(kLengthOffset, length_bytes(prefix)));
  if (length > kLargestNpyHeader) {
    fail("its header has {} bytes, and the limit is {}", length, kLargestNpyHeader);
  }
  return kLengthOffset + length_bytes(prefix) + length;
}

NpyHeader parse_npy_header(std::string_view start) {
  const std::size_t data_offset = npy_data_offset(start);
  if (start.size() < data_offset) fail("it is cut off inside its header");
  const std::size_t begin = kLengthOffset + length_bytes(start);
  NpyHeader header = HeaderParser(start.substr(begin, data_offset - begin)).parse();
  header.data_offset = data_offset;
  return header;
}

void NpyHeader::check_file_size(std::size_t size) const {
  const std::size_t needed = type.bytes_for(shape);
  if (size - data_offset < needed) {
    fail("it is cut off: {} {} needs {} bytes of data, and there are {}", type.to_string(),
         shape_text(shape), needed, size - data_offset);
  }
  // Several np.save calls on one open file leave this, and loading only the first would lose data.
  if (size - data_offset > needed) {
    fail("it has {} bytes after its array; save one array to a file", size - data_offset - needed);
  }
}

StoredArray read_npy(const Bytes& file) {
  const NpyHeader header = parse_npy_header(file.text());
  header.check_file_size(file.size());
  MutableView view(file.span.data() + header.data_offset, header.type.element, header.shape);
  view.byte_swapped = header.big_endian && view.type.bytes > 1;
  if (header.fortran_order) {
    std::size_t step = view.type.bytes;
    for (const std::size_t extent : view.shape) {
      view.strides.push_back(static_cast<std::ptrdiff_t>(std::exchange(step, step * extent)));
    }
  }
  return {header.type, header.shape, [tensor = Tensor(view, file.owner)] { return tensor; },
          file.evictable};
}

std::optional<std::string> npy_descr(const StoredType& type) {
  const std::string_view code = name_of(kNumpyTypes, type);
  if (code.empty()) return std::nullopt;
  return fmt::format("{}{}", type.element.bytes == 1 ? '|' : '<', code);
}

std::string npy_header(const StoredType& type, const Shape& shape) {
  constexpr std::size_t kAlignment = 64;
  constexpr std::size_t kBefore = kLengthOffset + 2;
  std::string text =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  npy_descr(type).value(), joined(shape), shape.size() == 1 ? "," : "");
  text.resize(round_up(kBefore + text.size() + 1, kAlignment) - kBefore, ' ');
  text.back() = '\n';
  const std::array<char, 4> version_and_length{1, 0, static_cast<char>(text.size() & 0xFF),
                                               static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic).append(version_and_length.data(), 4) + text;
}

}  // namespace fewbits::detail
