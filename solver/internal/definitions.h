#pragma once

#include <string_view>
#include <unordered_map>

#include "solver/internal/indexed_model.h"

namespace gp::internal {

// What a name stands for, and its number among those of its kind.
struct Symbol {
  enum Kind { kConstant, kVariable, kCompound } kind = kVariable;
  int index = 0;
};
using Symbols = std::unordered_map<std::string_view, Symbol>;

// The first step of indexing a model: numbers its constants and formulas, and orders the constants'
// definitions. Throws InputError.
[[nodiscard]] Symbols IndexDefinitions(IndexedModel& indexed);

}  // namespace gp::internal
