// The limits on the written file: its size, its time, and a microcontroller's flash and arena. The
// planner has only estimates of those, so its caps are corrected by writing and timing its plans.
#pragma once

#include "src/pipeline/write.h"

namespace quantplan {

// Keeps references to its arguments. Without a builder's inputs, estimates stand in for the file.
class FileLimits {
 public:
  FileLimits(const Profile& profile, const Target& target, const Goal& goal,
             const PlanningInputs* inputs, const Measurement* measurement);

  // Finds the loosest caps under which the most accurate plan keeps the limits. If there are none,
  // returns the limits at fault.
  std::vector<Conflict> Settle();

  // The user's goal, with the caps in place of the limits.
  [[nodiscard]] Goal Corrected() const;

  // Takes a plan's sizes from the integers that will really be written. A refit changes those, and
  // so how well they compress.
  void Record(const Candidate& candidate);

  // The limits that a plan's file breaks. Their caps are lowered to below that plan, by
  // `overshoot` times its excess.
  std::vector<Conflict> Enforce(const Plan& plan, double overshoot = 1);

  // What a plan's file really comes to, limited or not.
  double WrittenSize(Resource size, const Plan& plan) { return Write(plan).amounts.at(size); }

  // The user's limit on a size, with what this plan's file needs as the nearest value.
  Conflict ConflictWith(Resource size, const Plan& plan);

  // Puts the plan's prices of these limits in the user's terms, and records the time that was held.
  void Restate(Plan& plan);

 private:
  // Amounts are in the units of the planner's rows. A measured time is taken as a share of the
  // float model's, and then of that one's estimate.
  struct Written {
    Amounts amounts;
    std::optional<Timing> timing;
    double margin = 1;  // The share of a limit on time that it may use.
  };

  Written& Write(const Plan& plan);
  void RecordSizes(const Candidate& candidate, Written& written) const;
  [[nodiscard]] double FullShare(Resource size) const;
  std::vector<Conflict> Refuse(const Amounts& too_high);
  [[nodiscard]] double Limit(Resource size, const Written& written) const;
  [[nodiscard]] double Aim(Resource size, const Written& written) const;
  [[nodiscard]] double FloatMilliseconds(const Written& written) const;
  [[nodiscard]] bool IsByWeight() const;
  [[nodiscard]] Plan MostAccurate() const;

  const Profile& profile_;
  const Target& target_;
  const Goal& goal_;
  const PlanningInputs* inputs_;
  const Measurement* measurement_;
  Amounts limits_;  // By the estimates.
  Amounts caps_;
  double float_time_ = 0;  // The estimate.
  std::map<Allocation, Written> written_;
};

}  // namespace quantplan
