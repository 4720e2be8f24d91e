#pragma once

#include <optional>
#include <string>
#include <vector>

#include "src/measure/accuracy.h"
#include "src/plan/goal.h"
#include "src/quantize/grid.h"

namespace quantplan {

struct TensorPlan {
  int bits = kFloatBits;
  double error = 0;
  std::string why;

  [[nodiscard]] bool is_float() const { return bits == kFloatBits; }
};

struct WeightPlan : TensorPlan {
  std::vector<float> scales;  // One a channel, or one in all.
  double stretch = 1;         // Above 1 if a rule made the scales coarser than the best.
  std::string method;
};

struct GridPlan : TensorPlan {
  Quantizer quantizer;
};

// The least loosening of a limit that gives a better plan.
struct NextStep {
  struct Change {
    std::string tensor;
    int from_bits, to_bits;
    double error_change;
  };

  double limit = 0;
  double objective_change = 0;  // As a share of the objective.
  std::vector<Change> changes;
};

// One limit, in the user's units, and what it costs.
struct Price {
  std::string name;
  std::optional<Quantity> size;  // Else it is on the criterion.
  Criterion criterion = Criterion::kKl;
  double limit = 0;
  double elasticity = 0;  // d log(objective) / d log(limit)
  std::optional<NextStep> next;
};

struct Conflict {
  std::string limit;
  double asked = 0;
  double nearest = 0;
};

struct Plan {
  std::string target;
  Quantity objective = Quantity::kError;
  // If there are any, no plan meets the limits, and of what follows only the messages are set.
  std::vector<Conflict> conflicts;

  std::vector<WeightPlan> weights;
  std::vector<GridPlan> grids;
  Quantities totals;
  Quantities totals_at_8_bits;
  double gap = 0;
  Quantities elasticities;  // Of the continuous program that the search started from.
  std::vector<Price> prices;

  std::optional<Accuracy> measured;
  std::string measured_on;
  Names notes;
  Names warnings;

  [[nodiscard]] bool feasible() const { return conflicts.empty(); }
  [[nodiscard]] double error() const { return totals.at(Quantity::kError); }
  // Weights, then grids.
  [[nodiscard]] std::vector<int> Bits() const {
    std::vector<int> bits;
    bits.reserve(weights.size() + grids.size());
    for (const WeightPlan& weight : weights) bits.push_back(weight.bits);
    for (const GridPlan& grid : grids) bits.push_back(grid.bits);
    return bits;
  }
};

// The scale of each of a layer's integer biases. Empty if it has none, or they stay float.
std::vector<float> BiasScales(const Layer& layer, const Plan& plan);

}  // namespace quantplan
