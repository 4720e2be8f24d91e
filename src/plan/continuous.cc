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

// A series of local programs ends at this length, or at a step that gains less than this share.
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
    for (const auto& [tensor, costs] : row.unary) {
      const double narrowest = problem.options[tensor].front().stored_bits();
      const double span = problem.options[tensor].back().stored_bits() - narrowest;
      // A file or an arena can even shrink as a weight widens, since 8 bits need no unpacking.
      const double least = std::min(costs.front(), costs.back());
      const double slope = span > 0 ? (costs.back() - least) / span : 0;
      offset += least - slope * narrowest;
      most += costs.back();
      total_slope += slope;
      if (slope > 0) slopes.emplace_back(tensor, slope);
    }
  }

  // 2^((size - cap) / unit)
  [[nodiscard]] gp::Term Excess(const ErrorProgram& base, double cap, double unit) const {
    gp::Term term{ln2 * (offset - cap) / unit, {}};
    for (const auto& [tensor, slope] : slopes) {
      const gp::Term part = Times({}, base.x[tensor], slope / unit);
      term.log_coefficient += part.log_coefficient;
      term.powers.insert(term.powers.end(), part.powers.begin(), part.powers.end());
    }
    return term;
  }
};

bool IsPairwise(const AllocationProblem& problem, Resource resource) {
  return !problem.rows.at(resource)[0].pairwise.empty();
}

// Between whole widths, a pairwise cost is taken to be this factor times the two tensors' bits.
double PairFactor(const AllocationProblem& problem, const Row::Pairwise& pair) {
  return pair.costs.back() /
         (problem.levels[pair.first].back() * problem.levels[pair.second].back());
}

// The first local program has to be feasible: widths that go equally far towards their widest, and
// meet the caps on pairwise costs.
std::vector<double> FeasibleStart(const AllocationProblem& problem, const Amounts& caps) {
  std::vector<double> bits(problem.options.size());
  const auto fits = [&](const std::pair<Resource, double>& cap) {
    double sum = 0;
    for (const Row::Pairwise& pair : problem.rows.at(cap.first)[0].pairwise)
      sum += PairFactor(problem, pair) * bits[pair.first] * bits[pair.second];
    return sum <= cap.second;
  };
  for (int tenths = 10; tenths >= 0; --tenths) {
    for (size_t t = 0; t < bits.size(); ++t)
      bits[t] = std::lerp(problem.levels[t].front(), problem.levels[t].back(), tenths / 10.0);
    if (std::ranges::all_of(caps, fits)) break;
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
      : base_(base),
        problem_(problem),
        about_(about),
        built_{base.program, base.variable_labels, base.row_labels} {}

  void Cap(Resource resource, double cap) {
    if (resource == kError) {
      const double least = std::reduce(base_.least_errors.begin(), base_.least_errors.end());
      return CapSum(resource, TotalError(base_),
                    std::max(cap - problem_.converter_error, 1.0001 * least));
    }
    if (IsPairwise(problem_, resource))
      return CapSum(resource, PairwiseBound(resource), cap * (1 + 1e-7));
    for (const Row& row : problem_.rows.at(resource)) {
      const Line line(problem_, row);
      if (line.most <= cap || line.slopes.empty()) continue;
      // The dual is with respect to 2^(cap / unit).
      built_.caps.push_back(
          {resource, cap, built_.rows.size(), ln2 * cap / line.total_slope, true});
      Add(resource, {line.Excess(base_, cap + kSlack, line.total_slope)});
    }
  }

  void Minimize(Resource objective) {
    gp::Program& program = built_.program;
    built_.objective = objective;
    if (objective == kError || IsPairwise(problem_, objective)) {
      program.objective = objective == kError ? TotalError(base_) : PairwiseBound(objective);
      return;
    }
    built_.unit = problem_.Value(objective, problem_.Highest()) / 8;
    if (built_.unit == 0) return;
    // Minimises t = 2^(size / unit), which no row may exceed.
    const gp::Term t{0, {{program.variable_count++, 1}}};
    built_.variables.push_back({"size_power"});
    program.objective = {t};
    for (const Row& row : problem_.rows.at(objective))
      Add(objective, {Times(Line(problem_, row).Excess(base_, 0, built_.unit), t, -1)});
  }

  [[nodiscard]] std::optional<Continuous> Solve(bool is_local) && {
    if (built_.program.objective.empty()) return std::nullopt;
    const gp::Summary summary = gp::Solve(built_.program);
    if (summary.status != gp::Status::kOptimal) return std::nullopt;
    const double unit = built_.unit;
    Continuous result{unit > 0 ? unit * summary.log_cost / ln2 : std::exp(summary.log_cost)};
    for (const gp::Term& x : base_.x) result.bits.push_back(LogValue(x, summary.log_x) / ln2);
    for (const WidthProgram::Cap& cap : built_.caps) {
      result.elasticities[cap.resource] -=
          summary.duals[cap.row] * cap.rate / (unit > 0 ? summary.log_cost : 1);
    }
    built_.is_local = is_local;
    built_.log_cost = summary.log_cost;
    built_.log_x = summary.log_x;
    result.program = std::make_shared<const WidthProgram>(std::move(built_));
    return result;
  }

 private:
  // A product of bits is not convex in log x. But u <= exp(u - 1), so for any b,
  // bits <= b (x / 2^b)^(1 / (b ln 2)), with equality at bits = b. Each local program is thus
  // feasible in the true one.
  [[nodiscard]] Posynomial PairwiseBound(Resource resource) const {
    const auto bits = [&](int t) {
      return Times(Number(about_[t] / std::numbers::e), base_.x[t], 1 / (about_[t] * ln2));
    };
    Posynomial bound;
    for (const Row::Pairwise& pair : problem_.rows.at(resource)[0].pairwise) {
      const double factor = PairFactor(problem_, pair);
      if (factor > 0)
        bound.push_back(Times(Times(Number(factor), bits(pair.first)), bits(pair.second)));
    }
    return bound;
  }

  void Add(Resource resource, Posynomial row) {
    built_.program.inequalities.push_back(std::move(row));
    built_.rows.push_back({resource});
  }

  void CapSum(Resource resource, Posynomial terms, double cap) {
    if (terms.empty()) return;
    cap = std::max(cap, 1e-300);
    for (gp::Term& term : terms) term.log_coefficient -= std::log(cap);
    built_.caps.push_back({resource, cap, built_.rows.size()});
    Add(resource, std::move(terms));
  }

  const ErrorProgram& base_;
  const AllocationProblem& problem_;
  const std::vector<double>& about_;
  WidthProgram built_;
};

}  // namespace

std::optional<Continuous> SolveContinuous(const Profile& profile, const Target& target,
                                          const AllocationProblem& problem, Resource objective,
                                          const Amounts& caps) {
  const ErrorProgram base(profile, target, problem);
  const bool pairwise_cap =
      std::ranges::any_of(caps, [&](const auto& cap) { return IsPairwise(problem, cap.first); });
  const auto solve = [&](Resource goal, const Amounts& limits, std::vector<double> about) {
    const bool local = pairwise_cap || IsPairwise(problem, goal);
    std::optional<Continuous> result;
    for (int i = 0; i < (local ? kMostLocalPrograms : 1); ++i) {
      LocalProgram program(base, problem, about);
      for (const auto& [resource, cap] : limits) program.Cap(resource, cap);
      program.Minimize(goal);
      std::optional<Continuous> next = std::move(program).Solve(local);
      if (!next) break;
      const bool settled = result && next->objective > result->objective * (1 - kLeastProgress);
      result = std::move(next);
      about = result->bits;
      if (settled) break;
    }
    return result;
  };
  std::vector<double> about = FeasibleStart(problem, caps);
  // That start may break the cap on the error. The most accurate widths do not.
  if (pairwise_cap && caps.contains(kError)) {
    Amounts sizes = caps;
    sizes.erase(kError);
    if (const auto accurate = solve(kError, sizes, about)) about = accurate->bits;
  }
  return solve(objective, caps, about);
}

Scales SolveScales(const Profile& profile, const Target& target, const Allocation& allocation) {
  ErrorProgram scales(profile, target, AllocationProblem::Fixed(allocation));

  // Tensors that no rule couples are independent, so each can be weighted to matter equally. That
  // resolves a range whose error is a millionth of the total as finely as any other.
  double coupled = 1e-300;
  for (size_t t = 0; t < allocation.size(); ++t)
    coupled += scales.ruled[t] ? scales.least_errors[t] : 0;
  for (size_t t = 0; t < allocation.size(); ++t) {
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
  Scales result;
  for (const auto& [name, layer, row] : scales.rules) {
    const double elasticity = -summary.duals[row] * std::exp(summary.log_cost) * coupled / error;
    if (elasticity < -kLeastElasticity)
      result.binding.push_back({name, profile.structure.layers[layer].name, elasticity});
  }
  for (size_t t = 0; const auto& [id, format] : allocation)
    result.extents[id] = std::exp(LogValue(scales.extent[t++], summary.log_x));
  return result;
}

}  // namespace quantplan
