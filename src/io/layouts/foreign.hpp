#pragma once

#include <string>

#include "io/stored.hpp"

// Tensors that another tool has quantised, in a layout that we do not read. They are told by their
// types and their neighbours' names, so that they are refused instead of read as plain numbers.
namespace fewbits::detail {

/// Of a model whose configuration says that it is quantised.
struct ForeignModel {
  /// Why its codes are not read, as a clause.
  std::string cause{};
  /// Nothing is known of its names, so every narrow matrix counts as codes.
  bool is_unknown = false;
};

bool may_be_codes(const StoredType& type);

/// Sets `foreign_scales` and `is_foreign_part` of the tensors that no layout has claimed.
void mark_foreign_scales(TensorFile& file, const ForeignModel& model = {});

/// Throws Error if the tensor has foreign scales or a fault.
void refuse_unreadable(const FileTensor& tensor);

}  // namespace fewbits::detail
