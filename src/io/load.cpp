#include "io/load.hpp"

#include "core/fail.hpp"
#include "core/memory_limit.hpp"
#include "fewbits/io.hpp"
#include "io/open.hpp"
#include "io/slabs.hpp"

namespace fewbits {
namespace {

using detail::Access;
using detail::FileTensor;
using detail::Slab;
using detail::SlabReader;

template <class Read>
auto read_only_tensor(const detail::TensorFile& file, const Read& read) {
  const FileTensor& tensor = file.tensors.front();
  return detail::in_context(detail::place_of(file.path, tensor), [&] {
    if (tensor.array.type.form == detail::StoredType::Form::complex64) {
      detail::fail("it holds complex numbers, and only real ones can be used");
    }
    return read(tensor);
  });
}

template <class Read>
auto read_one(const TensorLocation& location, const LoadOptions& options, Access access,
              const Read& read) {
  detail::TensorFile file = detail::list_tensors(location, options, access);
  detail::require_one_tensor(file);
  detail::make_readable({&file, 1}, options);
  return read_only_tensor(file, read);
}

/// The same array, copied out of the file when it is opened.
void detach(detail::StoredArray& array) {
  array.evictable = false;
  array.open = [open = std::move(array.open)] { return Tensor::copy_of(open()); };
}

StoredTensor as_stored(const FileTensor& tensor) {
  const SlabReader reader(tensor);
  if (!tensor.levels.empty()) return reader.quantized();
  return reader.stored(Slab::whole(reader.shape()));
}

}  // namespace

Tensor detail::real_values(const FileTensor& tensor) {
  return real_values(tensor, Slab::whole(tensor.array.shape));
}

Tensor detail::real_values(const FileTensor& tensor, const Slab& slab) {
  const std::size_t bytes_each = std::max<std::size_t>(
      tensor.array.type.element.bytes, tensor.array.type.is_real() ? sizeof(float) : 1);
  require_memory(static_cast<double>(slab.size() * bytes_each), "it");
  Tensor values = SlabReader(tensor).values(slab);
  if (!tensor.levels.empty()) return values;
  const bool coded = values.type.kind == ElementType::Kind::coded;
  // A copy keeps the payloads of float32's NaNs.
  return coded && values.type.format != Format::fp32() ? widened<float>(values)
                                                       : Tensor::copy_of(values);
}

Quantized detail::stored_codes(FileTensor tensor) {
  const StoredType& type = tensor.array.type;
  if (type.element.kind != ElementType::Kind::coded) {
    fail("it holds {}, not a format; if these are codes, state their dtype", type.to_string());
  }
  detach(tensor.array);
  for (StoredLevel& level : tensor.levels) detach(level.numbers);
  return SlabReader(tensor).quantized();
}

Tensor detail::only_values(const TensorFile& file) {
  require_one_tensor(file);
  return read_only_tensor(file, [](const FileTensor& tensor) {
    return SlabReader(tensor).values(Slab::whole(tensor.array.shape));
  });
}

Tensor load(const TensorLocation& location, const LoadOptions& options) {
  return read_one(location, options, Access::read_only,
                  [](const FileTensor& tensor) { return detail::real_values(tensor); });
}

StoredTensor load_stored(const TensorLocation& location, const LoadOptions& options) {
  return read_one(location, options, Access::copy_on_write, as_stored);
}

Quantized load_quantized(const TensorLocation& location, const LoadOptions& options) {
  return read_one(location, options, Access::read_only, detail::stored_codes);
}

std::vector<std::string> tensor_keys(const std::filesystem::path& path) {
  const detail::TensorFile file = detail::list_tensors({path}, {}, Access::read_only);
  std::vector<std::string> keys;
  for (const FileTensor& tensor : file.tensors) {
    if (file.has_keys) keys.push_back(tensor.name);
  }
  return keys;
}

}  // namespace fewbits
