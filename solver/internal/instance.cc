#include "solver/internal/instance.h"

#include <algorithm>
#include <utility>

#include "solver/internal/branch_and_bound.h"
#include "solver/internal/checkpoint.h"
#include "solver/internal/constants.h"
#include "solver/internal/elastic.h"
#include "solver/internal/functions.h"
#include "solver/internal/sensitivities.h"
#include "solver/internal/warnings.h"

namespace gp::internal {
namespace {

// The search for the least relaxation with integers only explains a verdict, and any point of it
// gives factors that mend the conflict. So it is kept short.
constexpr int kConflictNodes = 1000;
// A smaller gap is below the tightest tolerance that the options allow.
constexpr double kGapRoundingError = 1e-13;

class Instance {
 public:
  Instance(const IndexedModel& model, const std::vector<NamedValue>& replaced_constants)
      : model_(model),
        sense_(model.model.maximize ? -1 : 1),
        constants_(model, replaced_constants),
        coefficients_(constants_.Coefficients()),
        plus_(coefficients_.size()),
        minus_(coefficients_.size()) {
    std::vector<SignomialRow> rows;
    rows.reserve(model.all_rows());
    for (int row = 0; row < model.all_rows(); ++row) rows.push_back(Merge(row));
    reduction_ = Reduce(model, std::move(rows));
  }

  Solution Solve(SignomialSolver& solver, const Limits& limits) const {
    Solution solution;
    solution.warnings = ModelWarnings(model_, reduction_);
    for (int row = 1; row < model_.rows(); ++row) {
      if (!reduction_.program.rows[row].IsImpossible()) continue;
      solution.status = Status::kInfeasible;
      solution.conflicts.push_back({model_.row_names[row], INFINITY});
    }
    if (solution.status == Status::kInfeasible) return solution;

    // The constants' signs decide which helpers there are, so another point's solution may not fit.
    SignomialSolver own_solver;
    const bool has_helpers = !reduction_.helper_rows.empty();
    SearchSummary search = SolveProgram(reduction_.program, reduction_.log_start,
                                        model_.compounds.empty() ? solver : own_solver, limits);
    SignomialSummary& summary = search.best;
    solution.status = summary.status;
    const bool infeasible =
        summary.status == Status::kInfeasible || summary.status == Status::kLocallyInfeasible;
    if (infeasible && (has_helpers || !model_.integers.empty())) FindConflicts(summary, limits);
    solution.iterations = summary.iterations;
    solution.history = std::move(summary.history);
    for (LocalStep& step : solution.history) step.cost *= sense_;
    AddPoints(summary, solution);
    AddGap(search, solution);
    AddConflicts(summary, solution);
    AddRunaway(summary.ray, solution);
    if (solution.solved()) {
      AddSensitivities(model_, constants_, reduction_, summary, PointAt(summary.log_x), solution);
      AddAnswerWarnings(model_, reduction_.program, summary, limits, solution.warnings);
    }
    return solution;
  }

 private:
  // Like terms cancel across the sides, which makes x + a == b a monomial equality. Where that
  // would leave a side empty, as in 2 <= 1, they stay apart, so that a tolerance and a relaxation
  // still apply.
  SignomialRow Merge(int row) {
    const int begin = model_.row_start[row], end = model_.row_start[row + 1];
    Checkpoint(end - begin);
    for (int k = begin; k < end; ++k) {
      (coefficients_[k].sign > 0 ? plus_ : minus_)[model_.first_alike[k]] += coefficients_[k];
    }
    SignomialRow merged{.equality = model_.IsEquality(row)};
    for (int k = begin; k < end; ++k) Append(k, plus_[k] + minus_[k], merged);
    if (row == 0 || row >= model_.rows() || !merged.IsImpossible()) return merged;
    SignomialRow apart{.equality = merged.equality};
    for (int k = begin; k < end; ++k) {
      if ((plus_[k] + minus_[k]).sign == 0) continue;
      Append(k, plus_[k], apart);
      Append(k, minus_[k], apart);
    }
    return apart.IsGeometric() ? apart : merged;
  }

  void Append(int k, const SignedLog& coefficient, SignomialRow& row) const {
    if (coefficient.sign == 0) return;
    const SparseRows& powers = model_.variable_powers;
    Term& term = (coefficient.sign > 0 ? row.plus : row.minus).emplace_back(Term{coefficient.log});
    term.powers.reserve(powers.Length(k));
    for (int p = powers.start[k]; p < powers.start[k + 1]; ++p) {
      term.powers.push_back({powers.column[p], powers.value[p]});
    }
  }

  SearchSummary SolveProgram(const SignomialProgram& program, const Vector& log_start,
                             SignomialSolver& solver, const Limits& limits) const {
    if (model_.integers.empty()) return {solver.Solve(program, log_start, limits)};
    return BranchAndBound(program, model_.integers, log_start, limits);
  }

  void FindConflicts(SignomialSummary& summary, const Limits& limits) const {
    Options options = limits.RemainingOptions();
    options.max_nodes = std::min(options.max_nodes, kConflictNodes);
    const ElasticProgram elastic(reduction_.program, model_.rows());
    SignomialSolver solver;
    SignomialSummary relaxed = SolveProgram(elastic.program(), {}, solver, Limits(options)).best;
    summary.iterations += relaxed.iterations;
    if (!relaxed.feasible) return;
    summary.conflicts = elastic.Conflicts(relaxed, options.tolerance);
    summary.log_x = std::move(relaxed.log_x);
  }

  [[nodiscard]] WrittenPoint PointAt(const Vector& log_x) const {
    return {model_, coefficients_, reduction_, log_x};
  }

  // A helper only bounds its formula, so the objective as written is the more exact.
  [[nodiscard]] double CostAt(const Vector& log_x) const {
    SignedLog cost = reduction_.program.rows[0].At(log_x);
    if (!reduction_.helper_rows.empty()) {
      const SignedLog written = PointAt(log_x).RowAt(0);
      if (written.log < INFINITY) cost = written;
    }
    const double value = sense_ * cost.Value() + 0.0;  // Not -0.
    return model_.integers.empty() ? value : WithoutRoundingError(value);
  }

  [[nodiscard]] std::vector<NamedValue> VariablesAt(const Vector& log_x) const {
    std::vector<NamedValue> variables;
    variables.reserve(model_.variables.size());
    for (std::size_t j = 0; j < model_.variables.size(); ++j) {
      variables.push_back({model_.variables[j], std::exp(log_x[j])});
    }
    for (const int j : model_.integers) variables[j].value = std::round(variables[j].value);
    return variables;
  }

  void AddPoints(const SignomialSummary& summary, Solution& solution) const {
    if (summary.feasible) {
      solution.cost = CostAt(summary.log_x);
      solution.variables = VariablesAt(summary.log_x);
    }
    for (const auto& optimum : summary.optima) {
      solution.optima.push_back({CostAt(optimum.log_x), optimum.count, VariablesAt(optimum.log_x)});
    }
  }

  void AddGap(const SearchSummary& search, Solution& solution) const {
    solution.nodes = search.nodes;
    if (!search.bound) return;
    solution.bound = WithoutRoundingError(sense_ * search.bound->Value());
    if (!search.best.feasible) return;
    const SignedLog cost = reduction_.program.rows[0].At(search.best.log_x);
    solution.gap = (cost + -*search.bound).Over(cost.log);
    if (solution.gap < kGapRoundingError) solution.gap = 0;
    if (solution.gap == 0 || sense_ * solution.bound > sense_ * solution.cost) {
      solution.bound = solution.cost;
    }
  }

  // A helper's row is still at fault only if no relaxation helps, as where a root has no domain.
  void AddConflicts(const SignomialSummary& summary, Solution& solution) const {
    if (summary.conflicts.empty()) return;
    const WrittenPoint point = PointAt(summary.log_x);
    std::vector<bool> named(model_.rows());
    for (const auto& [row, moves] : summary.conflicts) {
      const bool is_helper = row >= model_.rows();
      const int owner = is_helper ? reduction_.helper_rows[row - model_.rows()].owner : row;
      if (is_helper && named[owner]) continue;
      named[owner] = true;
      double relaxation = moves ? point.Ratio(owner) : 1;
      if (is_helper) relaxation = INFINITY;
      solution.conflicts.push_back({model_.row_names[owner], relaxation});
    }
  }

  void AddRunaway(Vector ray, Solution& solution) const {
    if (ray.empty()) return;
    ray.resize(model_.variables.size());
    // The fastest of all may have been a helper.
    const double fastest = reduction_.helper_rows.empty() ? 1 : LargestMagnitude(ray);
    for (std::size_t j = 0; j < ray.size(); ++j) {
      if (ray[j] != 0) solution.runaway.push_back({model_.variables[j], ray[j] / fastest});
    }
  }

  const IndexedModel& model_;
  double sense_;  // The cost is this times the objective of the program.
  Constants constants_;
  std::vector<SignedLog> coefficients_;
  // The sums of the like terms of each sign, at the place of the first.
  std::vector<SignedLog> plus_, minus_;
  Reduction reduction_;
};

}  // namespace

Solution SolveInstance(const IndexedModel& model, const std::vector<NamedValue>& replaced_constants,
                       SignomialSolver& solver, const Limits& limits) {
  std::optional<Instance> instance;
  const std::optional<Status> interruption =
      Interruptible(limits, [&] { instance.emplace(model, replaced_constants); });
  if (interruption) return {.status = *interruption};
  return instance->Solve(solver, limits);
}

}  // namespace gp::internal
