#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// A table in bf16 is this near to the frequencies that it was made from.
constexpr double kTableError = 0x1p-7;
constexpr std::size_t kFewestFrequencies = 2;

/// Whether the node's values only become the angles of sines and cosines.
bool only_makes_angles(const Probe& probe, const Ref& node) {
  const Refs& users = probe.uses.of(node);
  return !users.empty() && std::ranges::all_of(users, [&](const Ref& user) {
    const bool hands_on = user->op->family == Family::movement || user->is("cast") ||
                          user->is("mul") || user->is("product");
    return user->is("sin") || user->is("cos") || (hands_on && only_makes_angles(probe, user));
  });
}

double frequency(double base, std::size_t index, std::size_t count) {
  return std::pow(base, -static_cast<double>(index) / static_cast<double>(count));
}

double with_two_digits(double value) { return std::stod(fmt::format("{:.1e}", value)); }

/// The base of a table that holds base^(-i / count).
std::optional<double> base_of(const Doubles& table) {
  const std::size_t count = table.size();
  const double base =
      std::pow(table[count - 1], -static_cast<double>(count) / static_cast<double>(count - 1));
  if (!(base > 2 && base < 1e30)) return std::nullopt;
  for (std::size_t i = 0; i < count; ++i) {
    if (!(std::abs(table[i] / frequency(base, i, count) - 1) < kTableError)) return std::nullopt;
  }
  return with_two_digits(base);
}

/// RoPE with another base, where the reference holds no base but the frequencies.
Hypotheses propose_other_base(const Probe& probe, const Ref& node) {
  if (!node->is("leaf") || node->size() < kFewestFrequencies ||
      std::ranges::max(node->shape) != node->size() || !only_makes_angles(probe, node)) {
    return {};
  }
  const Doubles table = to_doubles(node->value);
  const std::optional<double> given = base_of(table);
  if (!given) return {};
  const auto with_table = [&](double base, const std::optional<Cast>& storage) {
    const Doubles other =
        tabulate<double>(table, [&](std::size_t i) { return frequency(base, i, table.size()); });
    return with_changed(probe.graph, {node}, [&](Node& copy) {
      copy.value = value_of(stored(other, storage), copy.shape);
    });
  };
  const auto with_base = [&](double base) { return with_table(base, std::nullopt); };
  std::vector<double> usual;
  for (int power = 1; power <= 8; ++power) {
    for (const double digit : {1.0, 1.5, 2.5, 5.0}) usual.push_back(digit * std::pow(10, power));
  }
  const double start = probe.best_of(usual, with_base).value_or(*given);
  const double fitted = probe.fit(start, 5, with_base, 1e-3).value;
  std::vector<double> bases{start};
  if (fitted > 2 && fitted < 1e30 && with_two_digits(fitted) != start)
    bases.push_back(with_two_digits(fitted));
  std::erase(bases, *given);
  Hypotheses out;
  for (const double base : bases) {
    const std::string detail = fmt::format("the base of the frequencies {} is {:.0f}, not {:.0f}",
                                           label(node), base, *given);
    const double parameters = base == start ? 0.5 : 0.9;
    out.push_back({Cause::constant, detail, with_base(base), parameters});
    // Casting a whole model rounds its tables too.
    for (const Format& format : {Format::bf16(), Format::fp16()})
      out.push_back({Cause::constant, detail, with_table(base, Cast{format}), parameters});
  }
  return out;
}

}  // namespace

CauseDefs frequencies_causes() { return {{Tier::common, propose_other_base}}; }

}  // namespace fewbits::detail::diagnosis
