#include "src/plan/goal.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace quantplan {

std::string NameOf(Criterion criterion) {
  constexpr std::array kNames = {"max_kl", "min_sqnr", "min_agreement", "max_drop"};
  return kNames[static_cast<int>(criterion)];
}

double LossOf(Criterion criterion, double in_users_units) {
  if (criterion == Criterion::kKl) return in_users_units;
  if (criterion == Criterion::kSqnr) return std::pow(10, -in_users_units / 10);
  return (criterion == Criterion::kAgreement ? 100 - in_users_units : in_users_units) / 100;
}

double InUsersUnits(Criterion criterion, double loss) {
  if (criterion == Criterion::kKl) return loss;
  if (criterion == Criterion::kSqnr) return -10 * std::log10(std::max(loss, 1e-30));
  return criterion == Criterion::kAgreement ? 100 - 100 * std::min(loss, 1.0) : 100 * loss;
}

double ErrorPower(Criterion criterion) {
  return criterion == Criterion::kKl || criterion == Criterion::kSqnr ? 1 : 2;
}

double PredictLoss(Criterion criterion, double error, const Conversion& conversion) {
  if (criterion == Criterion::kKl) return error * conversion.kl_per_error;
  if (criterion == Criterion::kSqnr) return error * conversion.noise_per_error;
  return std::sqrt(error) * conversion.disagreement_per_root_error *
         (criterion == Criterion::kDrop ? kDropPerDisagreement : 1);
}

double Goal::TightestBudget(const Conversion& conversion) const {
  double tightest = most_error;
  for (const auto& [criterion, limit] : accuracy) {
    const double error = std::pow(LossOf(criterion, limit) / PredictLoss(criterion, 1, conversion),
                                  ErrorPower(criterion));
    tightest = std::min(tightest, error);
  }
  return tightest;
}

}  // namespace quantplan
