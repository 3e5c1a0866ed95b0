#include "io/json_tree.hpp"

#include <set>
#include <vector>

#include "core/fail.hpp"
#include "io/limits.hpp"

namespace fewbits::detail {
namespace {

/// A first pass that builds nothing, and refuses what would be costly or ambiguous as a tree.
class JsonCheck : public nlohmann::json_sax<Tree> {
 public:
  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return count(); }
  bool string(string_t& /*value*/) override { return count(); }
  bool binary(binary_t& /*value*/) override { return count(); }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) fail("the key {} stands twice", quote(name));
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Tree::exception& /*error*/) override {
    fail("the JSON is damaged or cut off at byte {}", position);
  }

 private:
  bool count() {
    if (++values_ > kMostJsonValues)
      fail("the JSON is past the limit of {} values", kMostJsonValues);
    return true;
  }
  bool enter() {
    if (keys_.size() == kDeepestJson) fail("the JSON nests past the limit of {}", kDeepestJson);
    keys_.emplace_back();
    return count();
  }
  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::size_t values_ = 0;
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

Tree parse_tree(std::string_view text) {
  if (text.size() > kLargestJsonBytes) {
    fail("the JSON has {} bytes, and the limit is {}", text.size(), kLargestJsonBytes);
  }
  JsonCheck check;
  Tree::sax_parse(text, &check);
  return Tree::parse(text);
}

std::string tree_text(const Tree& tree) {
  try {
    return tree.dump();
  } catch (const Tree::type_error&) {
    fail("the names in a safetensors file must be valid UTF-8");
  }
}

const Tree::object_t& as_object(const Tree& value, std::string_view what) {
  if (!value.is_object()) fail("{} must be a JSON object", what);
  return value.get_ref<const Tree::object_t&>();
}

const Tree& field(const Tree& object, const char* key) {
  if (!object.contains(key)) fail("'{}' is missing", key);
  return object[key];
}

const std::string& text_field(const Tree& object, const char* key) {
  const Tree& value = field(object, key);
  if (!value.is_string()) fail("'{}' must be a text", key);
  return value.get_ref<const std::string&>();
}

bool flag_field(const Tree& object, const char* key) {
  if (object.contains(key) && !object[key].is_boolean()) fail("'{}' must be true or false", key);
  return object.value(key, false);
}

Shape sizes_field(const Tree& object, const char* key) {
  const Tree& list = field(object, key);
  if (!list.is_array()) fail("'{}' must be a list", key);
  Shape sizes;
  for (const Tree& size : list) {
    if (!size.is_number_unsigned()) fail("'{}' must hold whole numbers from 0 to 2^64 - 1", key);
    sizes.push_back(size.get<std::size_t>());
  }
  return sizes;
}

}  // namespace fewbits::detail
