#pragma once

#include <string>
#include <vector>

#include "solver/internal/sparse_rows.h"
#include "solver/model.h"

namespace gp::internal {

// A model with numbers for names: all that stays the same when the constants change. Row 0 is the
// objective, to be minimised, and row i is constraint i - 1 as "terms <= 0" or "terms = 0". After
// those come the arguments of the formulas that hold variables, a row each.
struct IndexedModel {
  // `model` must outlive this object. Throws InputError.
  explicit IndexedModel(const Model& model);

  // Without and with the arguments' rows.
  [[nodiscard]] int rows() const { return static_cast<int>(model.constraints.size()) + 1; }
  [[nodiscard]] int all_rows() const { return static_cast<int>(row_start.size()) - 1; }
  [[nodiscard]] bool IsEquality(int row) const {
    return row > 0 && row < rows() && model.constraints[row - 1].relation == Relation::kEqual;
  }

  const Model& model;
  std::vector<std::string> variables;  // In the order in which they first appear.
  std::vector<int> integers;
  // The model's own come first, and then the formulas of constants and their arguments.
  std::vector<std::string> constants;
  std::vector<std::string> row_names;  // The constraints' are all different.

  // A formula that holds variables. Compound i is column variables.size() + i of variable_powers.
  struct Compound {
    const Formula* formula = nullptr;
    int first_row = 0, end_row = 0;
  };
  std::vector<Compound> compounds;

  // The terms as written, a row's left side before its right.
  std::vector<int> row_start = {0};
  Vector coefficients;
  SparseRows variable_powers;
  SparseRows constant_powers;
  // The first term of the same row that has the same powers of the variables.
  std::vector<int> first_alike;

  // The terms that define each constant, and an order in which each follows those that it uses.
  std::vector<int> definition_start = {0};
  Vector definition_coefficients;
  SparseRows definition_powers;
  std::vector<int> definition_order;
  // By constant. Null if it is the sum of its terms, or else the formula whose arguments they are.
  std::vector<const Formula*> definition_formulas;

  Vector log_start;  // Empty if the model has no start.
};

}  // namespace gp::internal
