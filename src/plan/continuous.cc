#include "src/plan/continuous.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <stdexcept>

#include "solver/solve.h"
#include "src/plan/error_program.h"

namespace quantplan {
namespace {

using std::numbers::ln2;
using Posynomial = std::vector<gp::Term>;

constexpr int kMostLocalPrograms = 60;
constexpr double kLeastProgress = 1e-4;
// A cap that the narrowest widths only just meet would leave the program without an interior.
constexpr double kSlack = 0.25;

// A size that is linear in the bits: offset + sum(slope * bits). Then 2^(size / unit) is a
// monomial.
struct Line {
  double offset = 0;
  std::vector<std::pair<int, double>> slopes;
  double total_slope = 0;
  double most = 0;

  Line(const AllocationProblem& problem, const Row& row) : offset(row.fixed), most(row.fixed) {
    for (const auto& [tensor, costs] : row.entries) {
      const std::vector<int>& bits = problem.bits[tensor];
      const double slope = (costs.back() - costs.front()) / (bits.back() - bits.front());
      offset += costs.front() - slope * bits.front();
      most += costs.back();
      total_slope += slope;
      if (slope > 0) slopes.emplace_back(tensor, slope);
    }
  }

  // 2^((size - cap) / unit)
  [[nodiscard]] gp::Term Excess(const ErrorProgram& base, double cap, double unit) const {
    gp::Term term{ln2 * (offset - cap) / unit, {}};
    for (const auto& [tensor, slope] : slopes)
      term = Times(std::move(term), base.x[tensor], slope / unit);
    return term;
  }
};

// Bit operations are not convex in log x. But u <= exp(u - 1), so bits <= b (x / 2^b)^(1 / (b ln
// 2)) for any b, with equality at bits = b. Each local program is thus feasible in the true one.
Posynomial BopsBound(const ErrorProgram& base, const Row& row, const std::vector<double>& about) {
  const auto bits = [&](int t) {
    return Times(Number(about[t] / std::numbers::e), base.x[t], 1 / (about[t] * ln2));
  };
  Posynomial bound;
  for (const auto& [first, second, factor] : row.products) {
    if (factor > 0) bound.push_back(Times(Times(Number(factor), bits(first)), bits(second)));
  }
  return bound;
}

// The first local program has to be feasible: widths that go equally far towards their widest, and
// meet the cap on bit operations.
std::vector<double> BopsStart(const AllocationProblem& problem, double cap) {
  std::vector<double> bits(problem.bits.size());
  for (int tenths = 10; tenths >= 0; --tenths) {
    for (size_t t = 0; t < bits.size(); ++t)
      bits[t] = std::lerp(problem.bits[t].front(), problem.bits[t].back(), tenths / 10.0);
    double bops = 0;
    for (const auto& [first, second, factor] : problem.rows.at(Quantity::kBops)[0].products)
      bops += factor * bits[first] * bits[second];
    if (bops <= cap) break;
  }
  return bits;
}

Posynomial TotalError(const ErrorProgram& base) {
  Posynomial sum;
  for (const Posynomial& terms : base.errors) sum.insert(sum.end(), terms.begin(), terms.end());
  return sum;
}

class LocalProgram {
 public:
  LocalProgram(const ErrorProgram& base, const AllocationProblem& problem,
               const std::vector<double>& about)
      : base_(base), problem_(problem), about_(about), program_(base.program) {}

  void Cap(Quantity quantity, double cap) {
    if (quantity == Quantity::kError) {
      const double least = std::reduce(base_.least_errors.begin(), base_.least_errors.end());
      return AddRow(quantity, TotalError(base_), std::max(cap - base_.fixed_error, 1.0001 * least));
    }
    if (quantity == Quantity::kBops) return AddRow(quantity, Bops(), cap * (1 + 1e-7));
    for (const Row& row : problem_.rows.at(quantity)) {
      const Line line(problem_, row);
      if (line.most <= cap || line.slopes.empty()) continue;
      // The dual is with respect to 2^(cap / unit).
      priced_.push_back({quantity, program_.inequalities.size(), ln2 * cap / line.total_slope});
      program_.inequalities.push_back({line.Excess(base_, cap + kSlack, line.total_slope)});
    }
  }

  void Minimize(Quantity objective) {
    if (objective == Quantity::kError || objective == Quantity::kBops) {
      program_.objective = objective == Quantity::kError ? TotalError(base_) : Bops();
      return;
    }
    // Minimises t = 2^(size / unit), which no row may exceed.
    const gp::Term t{0, {{program_.variable_count++, 1}}};
    program_.objective = {t};
    unit_ = problem_.Value(objective, problem_.Widest()) / 8;
    for (const Row& row : problem_.rows.at(objective)) {
      program_.inequalities.push_back({Times(Line(problem_, row).Excess(base_, 0, unit_), t, -1)});
    }
  }

  [[nodiscard]] std::optional<Continuous> Solve() const {
    if (program_.objective.empty()) return std::nullopt;
    const gp::Summary summary = gp::Solve(program_);
    if (summary.status != gp::Status::kOptimal) return std::nullopt;
    Continuous result{unit_ > 0 ? unit_ * summary.log_cost / ln2 : std::exp(summary.log_cost)};
    for (const gp::Term& x : base_.x) result.bits.push_back(LogValue(x, summary.log_x) / ln2);
    for (const auto& [quantity, row, factor] : priced_) {
      result.elasticities[quantity] -=
          summary.duals[row] * factor / (unit_ > 0 ? summary.log_cost : 1);
    }
    return result;
  }

 private:
  struct Priced {
    Quantity quantity;
    size_t row;
    double factor;
  };

  [[nodiscard]] Posynomial Bops() const {
    return BopsBound(base_, problem_.rows.at(Quantity::kBops)[0], about_);
  }

  void AddRow(Quantity quantity, Posynomial terms, double cap) {
    if (terms.empty()) return;
    for (gp::Term& term : terms) term.log_coefficient -= std::log(std::max(cap, 1e-300));
    priced_.push_back({quantity, program_.inequalities.size(), 1});
    program_.inequalities.push_back(std::move(terms));
  }

  const ErrorProgram& base_;
  const AllocationProblem& problem_;
  const std::vector<double>& about_;
  gp::Program program_;
  std::vector<Priced> priced_;
  double unit_ = 0;
};

}  // namespace

std::optional<Continuous> SolveContinuous(const Profile& profile, const Target& target,
                                          const AllocationProblem& problem, Quantity objective,
                                          const Quantities& caps) {
  ErrorProgram base(profile, target, problem.bits);
  base.fixed_error = problem.converter_error;
  const auto solve = [&](Quantity goal, const Quantities& limits, std::vector<double> about) {
    const bool local = goal == Quantity::kBops || limits.contains(Quantity::kBops);
    std::optional<Continuous> result;
    for (int i = 0; i < (local ? kMostLocalPrograms : 1); ++i) {
      LocalProgram program(base, problem, about);
      for (const auto& [quantity, cap] : limits) program.Cap(quantity, cap);
      program.Minimize(goal);
      std::optional<Continuous> next = program.Solve();
      if (!next) break;
      const bool settled = result && next->objective > result->objective * (1 - kLeastProgress);
      result = std::move(next);
      about = result->bits;
      if (settled) break;
    }
    return result;
  };
  std::vector<double> about =
      BopsStart(problem, caps.contains(Quantity::kBops) ? caps.at(Quantity::kBops) : INFINITY);
  if (caps.contains(Quantity::kBops) && caps.contains(Quantity::kError)) {
    Quantities sizes = caps;
    sizes.erase(Quantity::kError);
    if (const auto accurate = solve(Quantity::kError, sizes, about)) about = accurate->bits;
  }
  return solve(objective, caps, about);
}

std::vector<double> SolveScales(const Profile& profile, const Target& target,
                                const std::vector<int>& bits, std::vector<RulePrice>* prices) {
  std::vector<std::vector<int>> widths;
  widths.reserve(bits.size());
  for (const int width : bits) widths.push_back({width});
  ErrorProgram scales(profile, target, widths);

  // Tensors that no rule couples are independent, so each can be weighted to matter equally. That
  // resolves a range whose error is a millionth of the total as finely as any other.
  double coupled = 1e-300;
  for (size_t t = 0; t < bits.size(); ++t) coupled += scales.ruled[t] ? scales.least_errors[t] : 0;
  for (size_t t = 0; t < bits.size(); ++t) {
    for (const gp::Term& term : scales.errors[t]) {
      const double unit = scales.ruled[t] ? coupled : scales.least_errors[t];
      if (!term.powers.empty()) scales.program.objective.push_back(Times(term, Number(unit), -1));
    }
  }
  gp::Summary summary;
  if (!scales.program.objective.empty()) {
    summary = gp::Solve(scales.program);
    if (summary.status != gp::Status::kOptimal)
      throw std::runtime_error("the program for the scales has no optimum");
  }
  double error = 1e-300;
  for (const gp::Term& term : TotalError(scales)) error += std::exp(LogValue(term, summary.log_x));
  for (const auto& [name, layer, row] : prices ? scales.rules : std::vector<ErrorProgram::Rule>{}) {
    const double elasticity = -summary.duals[row] * std::exp(summary.log_cost) * coupled / error;
    if (elasticity < -kLeastElasticity)
      prices->push_back({name, profile.structure.layers[layer].name, elasticity});
  }
  std::vector<double> extents;
  extents.reserve(bits.size());
  for (const gp::Term& extent : scales.extent)
    extents.push_back(std::exp(LogValue(extent, summary.log_x)));
  return extents;
}

}  // namespace quantplan
