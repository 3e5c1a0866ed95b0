#include "judge/assess.hpp"

#include "judge/liberties.hpp"
#include "judge/misfit.hpp"
#include "judge/screen.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Liberties that are combined at most.
constexpr std::size_t kMostLiberties = 6;
// A pattern that chance gives this many times its share of the errors' energy is no noise.
constexpr double kPatternReach = 20;
// A few thousand elements tell one liberty from another.
constexpr std::size_t kTellingRows = 16;
constexpr std::size_t kTellingColumns = 256;

struct Variant {
  Graph graph;
  std::vector<std::string> notes{};
  Misfit misfit{};
};

/// Where all errors lie within the slack, only the squares tell two predictions apart.
double rank_of(const Misfit& misfit) { return misfit.robust + 1e-6 * std::log1p(misfit.squares); }

/// Whether the errors are like more of the same noise: no factor, no offset and no outlier.
bool is_patternless(const Examined& part) {
  const Doubles& value = part.expected.value;
  std::vector<double> sizes;
  std::vector<double> rows(value.rows);
  std::vector<double> columns(value.columns);
  double along = 0;
  double length = 0;
  double energy = 0;
  for (std::size_t i = 0; i < value.size(); ++i) {
    const double sd = part.expected.noise[i].sd;
    const double error = (part.actual[i] - value[i]) / sd;
    if (!part.expected.noise[i].bounded() || sd == 0) continue;
    if (!std::isfinite(error)) return false;
    sizes.push_back(std::abs(error));
    along += error * value[i] / sd;
    length += value[i] * value[i] / (sd * sd);
    energy += error * error;
    rows[i / value.columns] += error;
    columns[i % value.columns] += error;
  }
  const auto count = static_cast<double>(sizes.size());
  const auto is_chance = [&](double explained, double freedom) {
    return explained * count <= energy * (2 * freedom + kPatternReach);
  };
  const auto offsets_are_chance = [&](const std::vector<double>& sums) {
    double explained = 0;
    for (const double sum : sums) explained += sum * sum * static_cast<double>(sums.size()) / count;
    return is_chance(explained, static_cast<double>(sums.size()));
  };
  if (sizes.empty()) return false;
  const double largest = std::ranges::max(sizes);
  return largest < 3 * kReach * median(sizes) && is_chance(along * along / length, 1) &&
         offsets_are_chance(rows) && offsets_are_chance(columns);
}

/// Where much of a wide product is wrong, the columns around its worst error say as much.
Examined narrowed(Examined part) {
  const auto is_widespread = [](const Judgement& found) { return 4 * found.beyond > found.judged; };
  const Floats& ratios = part.judgement.ratios;
  if (part.expected.spread || ratios.rows < kTellingRows || ratios.columns < 4 * kTellingColumns ||
      !is_widespread(part.judgement))
    return part;
  const std::size_t worst = std::ranges::max_element(ratios.span()) - ratios.span().begin();
  const std::size_t first = std::min(worst % ratios.columns, ratios.columns - kTellingColumns);
  Region region = part.region;
  region.back() = Pick(first, first + kTellingColumns);
  const Indices columns = region.back().indices();
  Examined some{region, take_columns(part.actual, columns),
                part.expected.part(spread_indices(ratios.rows, ratios.rows), columns)};
  some.judgement = judge(some.expected, some.actual);
  return is_widespread(some.judgement) ? some : part;
}

/// Looks for the liberties that a device has taken, on a part of its checkpoint.
class LibertySearch {
 public:
  LibertySearch(const Graph& graph, const Examined& part, const Value& actual, Memo& memo)
      : part_(part),
        actual_(actual),
        memo_(memo),
        yardstick_(part.expected, part.actual),
        liberties_(liberties_of(graph)),
        declared_{graph} {
    declared_.misfit = yardstick_.measure(stored(part.expected.value, graph.output));
    best_ = declared_;
  }

  /// Calls `accepts` for each variant with which the part passes, until it is true. More noise
  /// may clear a device, but confirms no cause.
  bool run(FunctionRef<bool(const Variant&, const Examined&)> accepts, bool with_noise = true) {
    const auto works = [&](const Variant& variant) {
      Memo memo = memo_;
      const Examined tried = examine_well(variant.graph, part_.region, actual_, memo);
      return tried.passed() && accepts(variant, tried);
    };
    for (std::size_t taken = 0; taken < kMostLiberties && improve(); ++taken) {
      if (works(best_)) return true;
    }
    for (const Liberty& liberty : liberties_) {
      if (liberty.kind == Liberty::Kind::centre) continue;
      if (liberty.kind == Liberty::Kind::noise && !(with_noise && is_patternless(part_))) break;
      if (works(with(best_, liberty))) return true;
    }
    return false;
  }

  /// The variant that the device evidently uses although it fails, or null.
  [[nodiscard]] const Variant* evident() const {
    const double gain = declared_.misfit.robust - best_.misfit.robust;
    const bool is_clear = gain > 20 + 0.2 * static_cast<double>(part_.actual.size());
    // A random rounding is nearer to no rounding at all than to the nearest value, but not by much.
    const bool is_early = best_.notes.size() == 1 && best_.notes[0] == liberties_[0].note &&
                          liberties_[0].kind == Liberty::Kind::both;
    return is_clear && (is_early || best_.misfit.squares < 0.2 * declared_.misfit.squares)
               ? &best_
               : nullptr;
  }

 private:
  static Variant with(Variant variant, const Liberty& liberty) {
    variant.graph = liberty.take(variant.graph);
    variant.notes.push_back(liberty.note);
    return variant;
  }

  bool improve() {
    const Variant before = best_;
    for (const Liberty& liberty : liberties_) {
      if (liberty.kind == Liberty::Kind::noise ||
          std::ranges::count(before.notes, liberty.note) > 0)
        continue;
      Variant tried = with(before, liberty);
      const Doubles value = to_doubles(evaluate(tried.graph.root, part_.region, {.known = &memo_}));
      tried.misfit = yardstick_.measure(stored(value, tried.graph.output));
      if (rank_of(tried.misfit) < rank_of(best_.misfit)) best_ = std::move(tried);
    }
    return best_.notes.size() > before.notes.size();
  }

  const Examined& part_;
  const Value& actual_;
  Memo& memo_;
  Yardstick yardstick_;
  std::vector<Liberty> liberties_;
  Variant declared_;
  Variant best_;
};

Assessment assess_variant(const Variant& variant, const Assessment& declared) {
  Assessment assessment = assess_as_is(variant.graph, declared.checkpoint, declared.memo);
  assessment.liberties = variant.notes;
  return assessment;
}

}  // namespace

Examined Assessment::telling_part(Memo& own) const {
  if (sample && (passed() || !sample->passed())) return *sample;
  const Region part = sample_of(graph.root->shape, judgement.row_badness);
  if (sample) return examine(graph, part, checkpoint, Effort::quick, own);
  const Indices rows = rows_of(part, graph.root->shape);
  if (rows.size() == actual.rows) return static_cast<const Examined&>(*this);
  Examined some{part, take_rows(actual, rows), expected.with_rows(rows)};
  some.judgement = judge(some.expected, some.actual);
  return some;
}

Assessment assess_as_is(const Graph& graph, const Value& actual, const Memo& known) {
  Assessment assessment{{}, graph, actual, known};
  Examined& whole = assessment;
  Memo& memo = assessment.memo;
  if (needs_screening(graph)) {
    Screened screened = screen(graph, actual, memo);
    whole = std::move(screened.whole);
    assessment.sample = std::move(screened.sample);
    return assessment;
  }
  const Region all = whole_region(graph.root->shape);
  whole = examine(graph, all, actual, Effort::quick, memo);
  if (whole.passed()) return assessment;
  // The sample holds the worst rows: if more effort does not clear those, it is wasted on the rest.
  const Region part = sample_of(graph.root->shape, whole.judgement.row_badness);
  if (2 * size_of(part) < size_of(all) && !whole.expected.spread &&
      !examine(graph, part, actual, Effort::thorough, memo).passed()) {
    return assessment;
  }
  whole = {};
  whole = examine(graph, all, actual, Effort::thorough, memo);
  return assessment;
}

Assessment assess(const Graph& graph, const Value& actual, const Memo& known) {
  Assessment declared = assess_as_is(graph, actual, known);
  if (declared.passed() || liberties_of(graph).empty()) return declared;
  Memo memo = declared.memo;
  const Examined telling = declared.telling_part(memo);
  for (Examined part = narrowed(telling);; part = telling) {
    LibertySearch search(graph, part, actual, memo);
    std::optional<Assessment> found;
    const auto holds_everywhere = [&](const Variant& variant, const Examined& /*tried*/) {
      found = assess_variant(variant, declared);
      return found->passed();
    };
    if (search.run(holds_everywhere) && found) return *found;
    // What clears only these columns may need a liberty that shows only in the others.
    if (found && part.actual.columns < telling.actual.columns) continue;
    // A fault is easier to name against the variant that the device uses.
    const Variant* evident = search.evident();
    return evident != nullptr ? assess_variant(*evident, declared) : declared;
  }
}

Examined assess_part(const Graph& graph, const Region& region, const Value& actual,
                     const Memo& known) {
  Memo memo = known;
  Examined part = examine(graph, region, actual, Effort::quick, memo);
  if (part.passed() || part.is_hopeless()) return part;
  part = examine(graph, region, actual, Effort::thorough, memo);
  if (part.passed()) return part;
  Examined found;
  const auto keep = [&](const Variant& /*variant*/, const Examined& tried) {
    found = tried;
    return true;
  };
  return LibertySearch(graph, part, actual, memo).run(keep, false) ? found : part;
}

}  // namespace fewbits::detail::diagnosis
