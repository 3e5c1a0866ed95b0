#pragma once

#include "convert/progress.hpp"
#include "fewbits/model.hpp"

namespace fewbits::detail {

Export export_with_progress(const std::filesystem::path& model, const std::filesystem::path& folder,
                            const NumberType& to, const ExportOptions& options,
                            const Progress& progress);

}  // namespace fewbits::detail
