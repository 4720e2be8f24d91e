#pragma once

#include <vector>

#include "solver/internal/signomial_solver.h"

namespace gp::internal {

// The least relaxation of an infeasible program in which only the first rows may give way. The rest
// define helper variables, and to relax those, or an integer's being whole, would mend nothing that
// the model's author wrote.
class ElasticProgram {
 public:
  ElasticProgram(const SignomialProgram& program, int rows);

  // Minimises the product of the factors by which the larger sides grow.
  [[nodiscard]] const SignomialProgram& program() const { return program_; }
  [[nodiscard]] std::vector<SignomialSummary::ConflictingRow> Conflicts(
      const SignomialSummary& solved, double tolerance) const;

 private:
  SignomialProgram program_;
  std::vector<std::vector<Power>> slacks_;  // By row: the factor on its larger side.
};

}  // namespace gp::internal
