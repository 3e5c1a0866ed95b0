#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "fewbits/case.hpp"

namespace fewbits::detail {

/// A case as it was written, in TOML or as a Python dict. One reader checks both through this.
struct CaseNode {
  struct List {};
  struct Table {};
  using Value =
      std::variant<Table, List, std::string, bool, std::int64_t, double, CaseTensor, Callback>;

  std::string key{};    ///< In its table. The items of a list have the list's.
  std::string where{};  ///< What its errors start with: "case.toml:12", or "case['stage'][0]".
  Value value{};
  std::vector<CaseNode> children{};

  template <class T>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<T>(value);
  }

  /// Each of these throws a located Error if the node is of another kind.
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] bool flag() const;
  [[nodiscard]] std::int64_t integer() const;
  /// A number, or a text such as "2^-2".
  [[nodiscard]] double number() const;
  [[nodiscard]] Shape extents() const;
  [[nodiscard]] std::span<const CaseNode> list() const;
  [[nodiscard]] std::span<const CaseNode> table() const;

  /// Throws unless this is a table whose keys are among `known`, each once.
  void check_keys(const std::vector<std::string_view>& known, std::string_view what) const;
  /// The entry of a table, or null. Keys are compared like all other spellings.
  [[nodiscard]] const CaseNode* find(std::string_view wanted) const;
  [[nodiscard]] const CaseNode& require(std::string_view wanted, std::string_view what) const;

  [[noreturn]] void fail(std::string_view message) const;
  [[noreturn]] void fail_kind(std::string_view wanted) const;
  /// Throws `error` again, located here and still a FileError if it was one.
  [[noreturn]] void rethrow(const Error& error, std::string_view context) const;

  /// Runs `work`, which knows nothing of nodes, and locates its errors here.
  template <class Work>
  auto locate(const Work& work, std::string_view context = {}) const {
    try {
      return work();
    } catch (const Error& error) {
      rethrow(error, context);
    }
  }
};

/// `name` is the file's name in errors.
CaseNode parse_toml(std::string_view text, const std::string& name);

/// Checks the case and loads its files, whose paths are relative to `folder`.
Case build_case(const CaseNode& root, const std::filesystem::path& folder);

}  // namespace fewbits::detail
