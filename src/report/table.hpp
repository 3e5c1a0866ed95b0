#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace fewbits::detail {

/// Cells that are safe to print. A row may be shorter than the others.
using Row = std::vector<std::string>;

/// Columns two spaces apart, the first `word_columns` flush left and the others flush right.
std::string table_text(const std::vector<Row>& rows, std::size_t word_columns);

/// "12 bytes", "1.5 MiB".
std::string bytes_text(std::size_t bytes);

}  // namespace fewbits::detail
