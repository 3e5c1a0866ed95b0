#include "io/layouts/gguf_types.hpp"

#include <algorithm>
#include <cstring>

#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "quant/gguf_blocks.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::array<std::pair<std::uint64_t, ElementType>, 8> kPlainGgufTypes{{
    {0, ElementType::of<float>()},
    {1, ElementType::coded(Format::fp16())},
    {24, ElementType::of<std::int8_t>()},
    {25, ElementType::of<std::int16_t>()},
    {26, ElementType::of<std::int32_t>()},
    {27, ElementType::of<std::int64_t>()},
    {28, ElementType::of<double>()},
    {30, ElementType::coded(Format::bf16())},
}};

constexpr Names<std::uint64_t, 13> kUnreadGgufTypes{{
    {"Q8_1", 9},
    {"Q8_K", 15},
    {"IQ2_XXS", 16},
    {"IQ2_XS", 17},
    {"IQ3_XXS", 18},
    {"IQ1_S", 19},
    {"IQ3_S", 21},
    {"IQ2_S", 22},
    {"IQ1_M", 29},
    {"TQ1_0", 34},
    {"TQ2_0", 35},
    {"NVFP4", 40},
    {"Q1_0", 41},
}};

std::optional<StoredType> plain_gguf_type(std::uint64_t number) {
  for (const auto& [known, element] : kPlainGgufTypes) {
    if (known == number) return StoredType{element};
  }
  return {};
}

const GgufBlock* gguf_block(std::uint64_t number) {
  const auto* found = std::ranges::find(kGgufBlocks, number, &GgufBlock::number);
  return found != kGgufBlocks.end() ? found : nullptr;
}

Format integers_of(const GgufNumbers& numbers) {
  return Format::integers(numbers.bits(), numbers.is_signed(), numbers.zero);
}

/// The codes and levels of a tensor's blocks, as a Scheme has them.
class GgufFields {
 public:
  GgufFields(const GgufBlock& type, Bytes bytes, FileTensor& tensor)
      : type_(type), bytes_(std::move(bytes)), tensor_(tensor) {}

  /// `count` numbers of each block, of which `code_of(block, i)` gives the code.
  template <class CodeOf>
  StoredArray array(const Format& format, std::size_t count, CodeOf code_of) const {
    Shape shape = tensor_.array.shape;
    shape.back() = shape.back() / type_.elements * count;
    return array_from(format, shape, [=, bytes = bytes_, step = type_.bytes](const Slab& slab) {
      Tensor codes(ElementType::coded(format), slab.shape);
      const auto* blocks = reinterpret_cast<const std::uint8_t*>(bytes.span.data());
      parallel_for(codes.size(), kTaskElements, [&](std::size_t begin, std::size_t end) {
        for (std::size_t i = begin; i < end; ++i) {
          const std::size_t at = slab.first + i;
          const unsigned code =
              code_of(blocks + at / count * step, static_cast<unsigned>(at % count));
          std::memcpy(codes.data + i * codes.type.bytes, &code, codes.type.bytes);
        }
      });
      return codes;
    });
  }

  template <class CodeOf>
  void add_level(Level::Role role, const Format& format, std::size_t count, CodeOf code_of) const {
    Shape block(tensor_.array.shape.size(), 1);
    block.back() = type_.elements / count;
    tensor_.levels.push_back({role, block, array(format, count, code_of)});
  }

 private:
  const GgufBlock& type_;
  Bytes bytes_;
  FileTensor& tensor_;
};

void describe_blocks(const GgufBlock& type, const Bytes& bytes, FileTensor& tensor) {
  using enum Level::Role;
  using Block = const std::uint8_t*;
  const GgufFields fields(type, bytes, tensor);
  const bool is_mx = type.values == GgufValues::e2m1;
  Format format = type.values == GgufValues::iq4_nl ? Format::iq4_nl() : integers_of(type.q);
  if (is_mx) format = Format::e2m1();
  tensor.array = fields.array(format, type.elements, [&type, is_mx](Block block, unsigned i) {
    const unsigned code = type.q.code(block, i);
    return is_mx && code == 8 ? 0 : code;  // ggml has no negative zero.
  });
  if (tensor.array.shape.empty() || element_count(tensor.array.shape) == 0) return;
  if (is_mx) {
    return fields.add_level(scale, Format::e8m0(), 1, [&type](Block block, unsigned) -> unsigned {
      if (block[type.d] == UINT8_MAX) fail("it has a scale of 2^128, which e8m0 lacks");
      return block[type.d];
    });
  }

  const std::size_t parts = type.parts;
  if (parts > 1) {
    fields.add_level(scale, integers_of(type.s), parts,
                     [&type](Block block, unsigned i) { return type.s.code(block, i); });
  }
  fields.add_level(scale, Format::fp16(), 1,
                   [&type](Block block, unsigned) { return half_at(block + type.d); });
  if (!type.m) return;
  if (parts > 1) {
    fields.add_level(offset, integers_of(type.t), parts,
                     [&type](Block block, unsigned i) { return type.t.code(block, i); });
  }
  // Where there are parts, the product is subtracted.
  const unsigned sign = parts > 1 ? 0x8000 : 0;
  fields.add_level(offset, Format::fp16(), 1, [m = *type.m, sign](Block block, unsigned) {
    return half_at(block + m) ^ sign;
  });
}

/// Any run of elements, which may begin and end within a block.
void decode_gguf_run(const GgufBlock& type, const Bytes& bytes, std::size_t first,
                     std::size_t count, float* out) {
  const auto* blocks = reinterpret_cast<const std::uint8_t*>(bytes.span.data());
  while (count > 0) {
    const std::uint8_t* block = blocks + first / type.elements * type.bytes;
    const std::size_t lead = first % type.elements;
    std::size_t done = count - count % type.elements;
    if (lead == 0 && done > 0) {
      decode_gguf_blocks(type, block, done / type.elements, out);
    } else {
      std::array<float, kLongestGgufBlock> values;
      decode_gguf_blocks(type, block, 1, values.data());
      done = std::min(type.elements - lead, count);
      std::copy_n(&values[lead], done, out);
    }
    first += done;
    count -= done;
    out += done;
  }
}

}  // namespace

std::size_t gguf_bytes(std::uint64_t type, const Shape& shape) {
  const std::size_t count = StoredType{ElementType::of<std::uint8_t>()}.bytes_for(shape);
  if (const auto plain = plain_gguf_type(type)) return plain->bytes_for(shape);
  const GgufBlock* block = gguf_block(type);
  if (block == nullptr) return 0;
  if (shape.empty() || shape.back() % block->elements != 0) {
    fail("the rows of {} must hold whole blocks of {}, and its shape is {}", block->name,
         block->elements, shape_text(shape));
  }
  return count / block->elements * block->bytes;
}

FileTensor gguf_tensor(const std::string& name, std::uint64_t type, const Shape& shape,
                       const Bytes& bytes) {
  if (const auto plain = plain_gguf_type(type)) {
    return {.name = name, .array = array_over(bytes, *plain, shape), .layout = kGgufLayout};
  }
  FileTensor tensor{
      .name = name, .array = {{ElementType::of<float>()}, shape}, .layout = kGgufLayout};
  tensor.parts.push_back(
      {name, array_over(bytes, {ElementType::of<std::uint8_t>()}, {bytes.size()})});
  const GgufBlock* block = gguf_block(type);
  if (block == nullptr) {
    const std::string_view known = name_of(kUnreadGgufTypes, type);
    tensor.type_name = known.empty() ? fmt::format("type {}", type) : normalised(known);
    tensor.fault = fmt::format("it has the GGUF type {}, which fewbits does not read",
                               known.empty() ? std::to_string(type) : std::string(known));
    tensor.array.read = [fault = tensor.fault](const Slab&) -> Tensor { throw Error(fault); };
    return tensor;
  }
  describe_blocks(*block, bytes, tensor);
  tensor.type_name = block->name;
  tensor.decode = [block, bytes](std::size_t first, std::size_t count, float* out) {
    decode_gguf_run(*block, bytes, first, count, out);
  };
  return tensor;
}

}  // namespace fewbits::detail
