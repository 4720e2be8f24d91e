// What the user asks of a plan.
#pragma once

#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "src/model/model.h"
#include "src/passes/pins.h"
#include "src/plan/cost_model.h"
#include "src/profile/profile.h"

namespace quantplan {

// A limit on a size: a number, or a share of that size with everything at 8 bits. Time is in
// nanoseconds, or a share of the float model's.
struct SizeLimit {
  double value = 0;
  bool is_percentage = false;
};

// The measures that an accuracy limit can be on.
enum class Criterion { kKl, kSqnr, kAgreement, kDrop };

inline Criterion CriterionOf(Metric metric) {
  return metric == Metric::kKl ? Criterion::kKl : Criterion::kSqnr;
}

inline constexpr const char* kMinScore = "min_score";

// As "max_kl".
std::string NameOf(Criterion criterion);
// Each criterion is a loss that falls with the error: KL, noise over signal, or a rate from 0 to 1.
double LossOf(Criterion criterion, double in_users_units);
double InUsersUnits(Criterion criterion, double loss);
// Error goes as this power of the loss: 2 for rates, which follow the noise's amplitude.
double ErrorPower(Criterion criterion);
double PredictLoss(Criterion criterion, double error, const Conversion& conversion);

struct Goal {
  std::map<Resource, SizeLimit> sizes;
  std::map<Criterion, double> accuracy;  // In the user's units.
  std::optional<Resource> minimize;
  // Empty for the target's defaults, which alone may be exceeded to meet an accuracy limit.
  // Those of activations may include kFloatBits.
  std::vector<int> weight_bits;
  std::vector<int> activation_bits;
  std::vector<Pin> pins;
  std::optional<double> max_adc_bits;         // A mean over the conversions.
  std::optional<double> max_bits_per_weight;  // Another way to limit the file's size.
  bool integer_io = false;                    // As the model was measured.
  int64_t opset = 0;                          // Of the written model; 0 to leave it open.
  int64_t usual_opset = 0;                    // What it then is, unless the plan needs a newer one.
  std::optional<double> min_score;            // By the user's own measure.
  double most_error = INFINITY;  // The cap on predicted error, by which that limit is met.

  [[nodiscard]] bool LimitsAccuracy() const { return !accuracy.empty() || min_score; }
  // Whether the written opset lacks blocks, and integers of 4 and 16 bits.
  [[nodiscard]] bool HasOldOpset() const { return opset != 0 && opset < kLeastOpset; }
  [[nodiscard]] bool Concerns(Resource size) const {
    return sizes.contains(size) || minimize == size;
  }
  // Whether it concerns a size that only integer activations make smaller.
  [[nodiscard]] bool ConcernsActivations() const {
    return Concerns(kRam) || Concerns(kTraffic) || Concerns(kBops);
  }
  [[nodiscard]] Resource objective() const {
    return minimize.value_or(LimitsAccuracy() ? kFlash : kError);
  }
  [[nodiscard]] bool NeedsClasses() const {
    return accuracy.size() > accuracy.count(Criterion::kSqnr);
  }
  // Agreement can also be that of decisions, such as the boxes that a detector finds.
  [[nodiscard]] bool NeedsMoreThanAgreement() const {
    return accuracy.contains(Criterion::kKl) || accuracy.contains(Criterion::kDrop);
  }
  // The most predicted error that every accuracy limit allows.
  [[nodiscard]] double TightestBudget(const Conversion& conversion) const;
};

}  // namespace quantplan
