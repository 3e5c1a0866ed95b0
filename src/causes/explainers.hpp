#pragma once

#include "causes/cause.hpp"

namespace fewbits::detail::diagnosis {

// Findings that no edit of values makes. Each gives those that fit, the best first.

/// A narrower accumulator that has left its mark in the bits of the checkpoint.
Explanations explain_by_sum_bits(const Probe& probe);
/// A narrower accumulator, told by the size of the noise.
Explanations explain_by_noisy_sum(const Probe& probe);
Explanations explain_by_saturated_sum(const Probe& probe);
/// Only NaN and Inf are wrong.
Explanations explain_by_non_finite(const Probe& probe);
/// Part of the checkpoint is wrong, and the rest passes. With `gross`, only if it is far off.
Explanations explain_by_region(const Probe& probe, bool gross);

/// Describes the errors.
Explanation describe_unknown(const Probe& probe);

/// Where the marked elements lie, along the checkpoint's own axes.
Pattern pattern_of(const Assessment& assessment, const Mask& marked);

/// The same for whole rows.
std::string rows_text(const Assessment& assessment, const Indices& rows);

/// The share of the error's energy that the mean of each row, or of each column, accounts for.
double share_of_offsets(const Examined& part, bool of_columns);

/// Whether the checkpoint passes but for the marked elements.
bool passes_without(const Assessment& assessment, const Mask& marked);

}  // namespace fewbits::detail::diagnosis
