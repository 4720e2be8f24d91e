// What the user asks of a plan.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "src/passes/pins.h"
#include "src/profile/profile.h"

namespace quantplan {

// What a choice of widths adds up to. kPromotions counts tensors beyond the default widths.
enum class Quantity { kError, kWeights, kFlash, kRam, kTraffic, kBops, kPromotions };
inline constexpr Quantity kSizes[] = {Quantity::kWeights, Quantity::kFlash, Quantity::kRam,
                                      Quantity::kTraffic, Quantity::kBops};
using Quantities = std::map<Quantity, double>;

// As "weights". A limit on it is called "max_weights".
std::string NameOf(Quantity quantity);

// A limit on a size: a number, or a share of that size with everything at 8 bits.
struct Amount {
  double value = 0;
  bool is_percentage = false;
};

enum class Criterion { kKl, kSqnr, kAgreement, kDrop };

// As "max_kl".
std::string NameOf(Criterion criterion);
// Each criterion is a loss that falls with the error: KL, noise over signal, or a rate from 0 to 1.
double LossOf(Criterion criterion, double in_users_units);
double InUsersUnits(Criterion criterion, double loss);
// Error goes as this power of the loss: 2 for rates, which follow the noise's amplitude.
double ErrorPower(Criterion criterion);
double PredictLoss(Criterion criterion, double error, const Conversion& conversion);

struct Goal {
  std::map<Quantity, Amount> sizes;
  std::map<Criterion, double> accuracy;  // In the user's units.
  std::optional<Quantity> minimize;
  // Empty for the target's defaults, which alone may be exceeded to meet an accuracy limit.
  // Those of activations may include kFloatBits.
  std::vector<int> weight_bits;
  std::vector<int> activation_bits;
  std::vector<Pin> pins;
  std::optional<double> max_adc_bits;  // A mean over the conversions.

  [[nodiscard]] Quantity objective() const {
    return minimize.value_or(accuracy.empty() ? Quantity::kError : Quantity::kFlash);
  }
  [[nodiscard]] bool NeedsClasses() const {
    return accuracy.size() > accuracy.count(Criterion::kSqnr);
  }
  // The accuracy limit that allows the least error, and that error.
  [[nodiscard]] std::pair<Criterion, double> Tightest(const Conversion& conversion) const;
};

}  // namespace quantplan
