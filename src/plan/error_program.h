// The part of the geometric program that does not depend on the user's limits: the variables, the
// error, and the target's rules.
#pragma once

#include <vector>

#include "src/plan/allocation_problem.h"
#include "src/plan/width_program.h"
#include "src/profile/profile.h"

namespace quantplan {

struct ErrorProgram {
  // A tensor's width varies between those of its first and last option. The rows are not read.
  ErrorProgram(const Profile& profile, const Target& target, const AllocationProblem& problem);

  // What a variable and its two bounds are called.
  struct Roles {
    std::string_view variable, least, most;
  };
  // A new variable between two bounds, or a number if they meet.
  gp::Term Bounded(double least, double most, const Roles& roles = {}, TensorId tensor = {});
  // The most that a term can be within the bounds.
  [[nodiscard]] double LogLargest(const gp::Term& term) const;

  gp::Program program;  // With the bounds and the rules, and no objective.
  std::vector<ProgramLabel> variable_labels;
  std::vector<ProgramLabel> row_labels;

  // For each of the problem's tensors:
  std::vector<gp::Term> x;       // 2^bits
  std::vector<gp::Term> extent;  // A weight's stretch, or a grid's range.
  std::vector<std::vector<gp::Term>> errors;
  std::vector<double> least_errors;
  std::vector<bool> ruled;  // Whether a rule can bind on it.
  struct Rule {
    std::string name;
    int layer;
    size_t row;  // Among the program's inequalities.
  };
  std::vector<Rule> rules;

 private:
  void AddGrid(const Profile& profile, const AllocationProblem& problem, size_t tensor,
               bool may_widen);
  void AddWeight(const Profile& profile, const Target& target, const AllocationProblem& problem,
                 size_t tensor);
  void AddWeightInBlocks(const Profile& profile, const AllocationProblem& problem, size_t tensor);

  // The scale of a grid, within the factor that GridProfile::GridFor allows itself.
  [[nodiscard]] gp::Term ScaleOf(size_t tensor) const {
    return Times(extent[tensor], x[tensor], -1);
  }

  std::vector<std::pair<double, double>> log_bounds_;
};

}  // namespace quantplan
