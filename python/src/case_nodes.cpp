#include "case_nodes.hpp"

#include "arrays.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "gil.hpp"
#include "number_types.hpp"

namespace fewbits::python {
namespace {

using detail::CaseNode;

constexpr int kDeepestNesting = 8;

/// Where a value stands, which says whether a list is a tensor.
enum class Slot : std::uint8_t { other, tensors, tensor };

class CaseWalker {
 public:
  // NOLINTNEXTLINE(misc-no-recursion): the depth is bounded.
  CaseNode walk(nb::handle object, std::string key, std::string where, int depth, Slot slot) const {
    if (depth > kDeepestNesting) detail::fail("the case nests more than {} deep", kDeepestNesting);
    CaseNode node{.key = std::move(key), .where = std::move(where)};
    if (nb::isinstance<nb::dict>(object) || nb::isinstance(object, mapping_)) {
      for (const nb::handle name : object) add_entry(node, name, object[name], depth, slot);
    } else if ((nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) &&
               slot != Slot::tensor) {
      node.value = CaseNode::List{};
      for (const nb::handle item : object) {
        const std::string place = fmt::format("{}[{}]", node.where, node.children.size());
        node.children.push_back(walk(item, node.key, place, depth + 1, Slot::other));
      }
    } else {
      node.value = leaf_value(
          nb::isinstance(object, numpy_scalar_) ? object.attr("item")() : nb::borrow(object), node);
    }
    return node;
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion)
  void add_entry(CaseNode& table, nb::handle name, const nb::object& entry, int depth,
                 Slot slot) const {
    if (!nb::isinstance<nb::str>(name))
      throw nb::type_error(
          fmt::format("the keys of a case are texts, not {}", nb::repr(name).c_str()).c_str());
    if (entry.is_none()) return;
    const std::string key = bytes_of(name);
    const auto is_key = [&](const char* word) { return detail::same_name(key, word); };
    Slot inner = depth == 0 && is_key("tensors") ? Slot::tensors : Slot::other;
    if (slot == Slot::tensors ||
        std::ranges::any_of(std::array{"actual", "reference", "file", "scales"}, is_key))
      inner = Slot::tensor;
    table.children.push_back(
        walk(entry, key, fmt::format("{}[{}]", table.where, detail::quote(key)), depth + 1, inner));
  }

  [[nodiscard]] std::string bytes_of(nb::handle text_or_path) const {
    const auto bytes = nb::borrow<nb::bytes>(call_python(fsencode_, {text_or_path}));
    return {bytes.c_str(), bytes.size()};
  }

  [[nodiscard]] CaseNode::Value leaf_value(const nb::object& object, const CaseNode& node) const {
    std::int64_t integer = 0;
    if (nb::isinstance<nb::str>(object) || nb::hasattr(object, "__fspath__"))
      return bytes_of(object);
    if (nb::isinstance<nb::bool_>(object)) return nb::cast<bool>(object);
    if (nb::isinstance<nb::int_>(object) && nb::try_cast(object, integer)) return integer;
    if (nb::isinstance<nb::float_>(object)) return nb::cast<double>(object);
    if (nb::isinstance<Quantized>(object)) return CaseTensor(nb::cast<Quantized>(object));
    const bool is_type = nb::isinstance<Format>(object) || object.is_type() ||
                         nb::isinstance(object, numpy_dtype_) ||
                         object.type().attr("__name__").equal(nb::str("dtype"));
    if (is_type) return type_text(object, "a type in the case");
    if (node.key == "callback") return callback_of(object);
    return CaseTensor(shared_input(object, node.where.c_str()));
  }

  static Callback callback_of(const nb::object& function) {
    // The case may be dropped on any thread.
    const std::shared_ptr<PyObject> held(function.inc_ref().ptr(), [](PyObject* object) {
      const WithGil gil;
      Py_DECREF(object);
    });
    return [held](std::span<const Tensor> inputs) -> std::optional<Tensor> {
      const WithGil gil;
      nb::list arrays;
      for (const Tensor& input : inputs) arrays.append(to_numpy(input, false).object);
      const nb::object result = call_python(held.get(), {arrays});
      return result.is_none() ? std::nullopt
                              : std::optional(shared_input(result, "a callback's result"));
    };
  }

  nb::object mapping_ = nb::module_::import_("collections.abc").attr("Mapping");
  nb::object fsencode_ = nb::module_::import_("os").attr("fsencode");
  nb::object numpy_scalar_ = nb::module_::import_("numpy").attr("generic");
  nb::object numpy_dtype_ = nb::module_::import_("numpy").attr("dtype");
};

}  // namespace

CaseNode case_nodes(nb::handle dict) { return CaseWalker().walk(dict, "", "case", 0, Slot::other); }

}  // namespace fewbits::python
