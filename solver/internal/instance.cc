#include "solver/internal/instance.h"

#include <algorithm>
#include <utility>

#include "solver/internal/constants.h"

namespace gp::internal {
namespace {

class Instance {
 public:
  Instance(const IndexedModel& model, const std::vector<NamedValue>& replaced_constants)
      : model_(model),
        constants_(model, replaced_constants),
        coefficients_(constants_.Coefficients()),
        plus_(coefficients_.size()),
        minus_(coefficients_.size()) {
    program_.variable_count = static_cast<int>(model.variables.size());
    program_.rows.reserve(model.rows());
    for (int row = 0; row < model.rows(); ++row) program_.rows.push_back(Merge(row));
  }

  Solution Solve(SignomialSolver& solver, const Limits& limits) const {
    Solution solution;
    for (int row = 1; row < model_.rows(); ++row) {
      if (!program_.rows[row].IsImpossible()) continue;
      solution.status = Status::kInfeasible;
      solution.conflicts.push_back({model_.row_names[row], INFINITY});
    }
    if (solution.status == Status::kInfeasible) return solution;

    SignomialSummary summary = solver.Solve(program_, model_.log_start, limits);
    solution.status = summary.status;
    solution.iterations = summary.iterations;
    solution.history = std::move(summary.history);
    const double sense = model_.model.maximize ? -1 : 1;
    for (LocalStep& step : solution.history) step.cost *= sense;
    if (summary.feasible) {
      solution.cost = CostAt(summary.log_x);
      solution.variables = VariablesAt(summary.log_x);
    }
    for (const auto& [log_x, count] : summary.optima) {
      solution.optima.push_back({CostAt(log_x), count, VariablesAt(log_x)});
    }
    if (solution.solved()) AddSensitivities(summary, sense, solution);
    for (const auto& [row, moves] : summary.conflicts) {
      solution.conflicts.push_back(
          {model_.row_names[row], moves ? WrittenRatio(row, summary.log_x) : 1});
    }
    for (std::size_t j = 0; j < summary.ray.size(); ++j) {
      if (summary.ray[j] != 0) solution.runaway.push_back({model_.variables[j], summary.ray[j]});
    }
    return solution;
  }

 private:
  [[nodiscard]] double CostAt(const Vector& log_x) const {
    const double sense = model_.model.maximize ? -1 : 1;
    return sense * program_.rows[0].At(log_x).Value() + 0.0;  // Not -0.
  }

  [[nodiscard]] std::vector<NamedValue> VariablesAt(const Vector& log_x) const {
    std::vector<NamedValue> variables;
    for (std::size_t j = 0; j < model_.variables.size(); ++j) {
      variables.push_back({model_.variables[j], std::exp(log_x[j])});
    }
    return variables;
  }

  // Like terms cancel across the sides, which makes x + a == b a monomial equality. Where that
  // would leave a side empty, as in 2 <= 1, they stay apart, so that a tolerance and a relaxation
  // still apply.
  SignomialRow Merge(int row) {
    const int begin = model_.row_start[row], end = model_.row_start[row + 1];
    for (int k = begin; k < end; ++k) {
      (coefficients_[k].sign > 0 ? plus_ : minus_)[model_.first_alike[k]] += coefficients_[k];
    }
    SignomialRow merged{.equality = model_.IsEquality(row)};
    for (int k = begin; k < end; ++k) Append(k, plus_[k] + minus_[k], merged);
    if (row == 0 || !merged.IsImpossible()) return merged;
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

  [[nodiscard]] SignedLog TermAt(int k, const Vector& log_x) const {
    return {coefficients_[k].sign, coefficients_[k].log + model_.variable_powers.RowDot(k, log_x)};
  }

  [[nodiscard]] double WrittenRatio(int row, const Vector& log_x) const {
    SignedLog plus, minus;
    for (int k = model_.row_start[row]; k < model_.row_start[row + 1]; ++k) {
      (coefficients_[k].sign > 0 ? plus : minus) += TermAt(k, log_x);
    }
    return plus.Over(minus.log);
  }

  // By the envelope theorem, a term's sensitivity is its row's dual times its share of the row.
  // That holds for a term as written, whatever it was merged with.
  void AddSensitivities(const SignomialSummary& summary, double sense, Solution& solution) const {
    Vector terms(coefficients_.size());
    solution.constraint_sensitivities.reserve(model_.rows());
    solution.term_sensitivities.reserve(model_.rows());
    for (int row = 0; row < model_.rows(); ++row) {
      const SignomialRow& merged = program_.rows[row];
      const double log_size =
          row == 0 ? merged.At(summary.log_x).log : LogSum(merged.minus, summary.log_x);
      const double dual = row == 0 ? 1 : summary.duals[row];
      const int begin = model_.row_start[row], end = model_.row_start[row + 1];
      double relaxing = 0;
      for (int k = begin; k < end && dual != 0 && std::isfinite(log_size); ++k) {
        const double share = TermAt(k, summary.log_x).Over(log_size);
        terms[k] = sense * dual * share;
        if (share < 0) relaxing -= dual * share;
      }
      if (row == 0) {
        solution.objective_term_sensitivities.assign(terms.begin(), terms.begin() + end);
        continue;
      }
      const auto middle =
          terms.begin() + begin + std::ssize(model_.model.constraints[row - 1].lhs.terms());
      solution.constraint_sensitivities.push_back({model_.row_names[row], relaxing});
      solution.term_sensitivities.push_back(
          {{terms.begin() + begin, middle}, {middle, terms.begin() + end}});
    }
    constants_.Explain(terms, solution);
    Vector free(model_.variables.size());
    model_.variable_powers.AddRows(1, terms, free);
    solution.free_variable_sensitivity = LargestMagnitude(free);
  }

  const IndexedModel& model_;
  Constants constants_;
  std::vector<SignedLog> coefficients_;
  // The sums of the like terms of each sign, at the place of the first.
  std::vector<SignedLog> plus_, minus_;
  SignomialProgram program_;
};

}  // namespace

Solution SolveInstance(const IndexedModel& model, const std::vector<NamedValue>& replaced_constants,
                       SignomialSolver& solver, const Limits& limits) {
  return Instance(model, replaced_constants).Solve(solver, limits);
}

}  // namespace gp::internal
