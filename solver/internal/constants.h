#pragma once

#include <string>
#include <vector>

#include "solver/internal/indexed_model.h"
#include "solver/internal/signed_log.h"

namespace gp::internal {

// The values of a model's constants, some of them replaced and those linked to them following.
class Constants {
 public:
  // Throws InputError, here and below, on a power of a constant that is undefined.
  Constants(const IndexedModel& model, const std::vector<NamedValue>& replacements);

  // Each term's coefficient times its constants.
  [[nodiscard]] std::vector<SignedLog> Coefficients() const;
  [[nodiscard]] const std::vector<SignedLog>& values() const { return values_; }
  // Fills the constants' sensitivities and the cost model. `slopes` are as in products.h, and are
  // those through the rows alone.
  void Explain(Vector slopes, Solution& solution) const;

 private:
  [[nodiscard]] SignedLog Evaluate(double coefficient, const SparseRows& powers, int term,
                                   const std::string& owner) const;
  [[nodiscard]] SignedLog DefiningTerm(int constant, int term) const;
  [[nodiscard]] Vector Arguments(int constant) const;
  [[nodiscard]] SignedLog FormulaValue(int constant) const;

  const IndexedModel& model_;
  std::vector<SignedLog> values_;
  std::vector<bool> linked_;
};

}  // namespace gp::internal
