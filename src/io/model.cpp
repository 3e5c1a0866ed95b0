#include "fewbits/model.hpp"

#include <algorithm>
#include <atomic>

#include "core/fail.hpp"
#include "io/layouts/foreign.hpp"
#include "io/load.hpp"
#include "io/open.hpp"
#include "tensor/layout.hpp"

namespace fewbits {

struct Model::State {
  detail::TensorFile file;
  std::atomic<const detail::FileTensor*> last_read = nullptr;

  [[nodiscard]] const detail::FileTensor* find(const std::string& name) const {
    const auto found = std::ranges::lower_bound(file.tensors, name, {}, &detail::FileTensor::name);
    return found != file.tensors.end() && found->name == name ? &*found : nullptr;
  }

  [[nodiscard]] const detail::FileTensor& named(const std::string& name) const {
    if (const detail::FileTensor* tensor = find(name)) return *tensor;
    std::vector<std::string_view> names;
    names.reserve(file.tensors.size());
    for (const detail::FileTensor& tensor : file.tensors) names.push_back(tensor.name);
    detail::fail_unknown("tensor key", name, names);
  }

  /// Only the pages of the tensor that was read last stay in memory.
  template <class Read>
  auto read(const std::string& name, const Read& work) {
    const detail::FileTensor& tensor = named(name);
    const detail::FileTensor* before = last_read.exchange(&tensor);
    if (before != nullptr && before != &tensor) detail::evict(*before);
    return detail::in_context(detail::place_of(file.path, tensor), [&] {
      detail::refuse_unreadable(tensor);
      const auto form = tensor.array.type.form;
      if (form == detail::StoredType::Form::complex64 ||
          form == detail::StoredType::Form::untyped) {
        detail::fail("it holds {}; use load for that", tensor.array.type.to_string());
      }
      return work(tensor);
    });
  }
};

Model::Model(const std::filesystem::path& path) : state_(std::make_shared<State>()) {
  state_->file = detail::list_tensors({path}, {}, detail::Access::read_only);
  if (!state_->file.has_keys) {
    detail::fail("{} holds one tensor without a name; use load", detail::quote(path.string()));
  }
}

std::vector<std::string> Model::names() const {
  std::vector<std::string> names(state_->file.tensors.size());
  std::ranges::transform(state_->file.tensors, names.begin(), &detail::FileTensor::name);
  return names;
}

bool Model::contains(const std::string& name) const { return state_->find(name) != nullptr; }

Shape Model::shape(const std::string& name) const {
  const detail::FileTensor& tensor = state_->named(name);
  // The shape of packed codes would mislead. GGUF tells the true one even of an unknown type.
  if (tensor.layout != detail::kGgufLayout) {
    detail::in_context(detail::place_of(state_->file.path, tensor),
                       [&] { detail::refuse_unreadable(tensor); });
  }
  return tensor.array.shape;
}

std::string Model::type(const std::string& name) const {
  return detail::type_text(state_->named(name));
}

Tensor Model::values(const std::string& name) const {
  return state_->read(name,
                      [](const detail::FileTensor& tensor) { return detail::real_values(tensor); });
}

Tensor Model::rows(const std::string& name, std::size_t begin, std::size_t end) const {
  return state_->read(name, [&](const detail::FileTensor& tensor) {
    const Shape& shape = tensor.array.shape;
    if (shape.empty() || begin > end || end > shape[0]) {
      detail::fail("its shape {} has no rows from {} to {}", detail::shape_text(shape), begin, end);
    }
    detail::Slab slab = detail::Slab::whole(shape);
    slab.shape[0] = begin;
    slab.first = slab.size();
    slab.origin[0] = begin;
    slab.shape[0] = end - begin;
    return detail::real_values(tensor, slab);
  });
}

Quantized Model::quantized(const std::string& name) const {
  return state_->read(name, detail::stored_codes);
}

}  // namespace fewbits
