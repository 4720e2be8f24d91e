#pragma once

#include <vector>

#include "solver/internal/reduction.h"

namespace gp::internal {

// The model as written, at a point of its reduction. Formulas take their true values here, and the
// helper variables play no part.
class WrittenPoint {
 public:
  // `coefficients` are those of Constants. The first two arguments must outlive this object.
  WrittenPoint(const IndexedModel& model, const std::vector<SignedLog>& coefficients,
               const Reduction& reduction, const Vector& log_x);

  [[nodiscard]] SignedLog TermAt(int k) const;
  [[nodiscard]] SignedLog RowAt(int row) const;
  // A row's positive terms over its negative ones: the factor by which the larger side falls short.
  [[nodiscard]] double Ratio(int row) const;
  // The value of a compound's argument, counted as in Atom::Part.
  [[nodiscard]] SignedLog Argument(int compound, int argument) const;
  // The argument that a maximum or a minimum takes its value from.
  [[nodiscard]] int ChosenArgument(int compound) const;
  // The variables, and then the compounds.
  [[nodiscard]] const std::vector<SignedLog>& values() const { return values_; }

 private:
  const IndexedModel& model_;
  const std::vector<SignedLog>& coefficients_;
  std::vector<SignedLog> values_;
};

}  // namespace gp::internal
