// A node gives each integer a range, and its relaxation lets them take any value in it. For a
// geometric program that bounds the cost of every point in the node. A node whose bound is not
// within the gap of the best point is split in two. The search dives into the nearer half, which
// finds points early, and after each dive goes on from the lowest bound. A signomial program is
// searched in the same way, but its relaxations are solved locally and so prove nothing.
#include "solver/internal/branch_and_bound.h"

#include <algorithm>
#include <queue>
#include <utility>

#include "solver/internal/branching.h"

namespace gp::internal {
namespace {

constexpr SignedLog kNoBound{-1, INFINITY};
// Past this, a double that went through a logarithm no longer tells neighbouring integers apart.
constexpr double kLargestInteger = 1e13;

bool IsLower(const SignedLog& a, const SignedLog& b) {
  if (a.sign != b.sign || a.sign == 0) return a.sign < b.sign;
  return a.sign * a.log < b.sign * b.log;
}

// How far `low` is below `high`, as a share of that.
double ShareBelow(const SignedLog& low, const SignedLog& high) {
  return (high + -low).Over(high.log);
}

bool HasPoint(Status status) { return status == Status::kOptimal || status == Status::kLocal; }

class IntegerSearch {
 public:
  IntegerSearch(const SignomialProgram& program, const std::vector<int>& integers,
                const Vector& log_start, const Limits& limits, double gap_tolerance)
      : program_(program),
        integers_(integers),
        log_start_(log_start),
        limits_(limits),
        gap_tolerance_(std::max(gap_tolerance, limits.options().tolerance)),
        geometric_(program.IsGeometric()),
        branching_(integers.size()) {}

  SearchSummary Run() {
    nodes_.emplace_back();
    std::optional<int> next = 0;
    while (next && !end_) {
      next = Explore(*next);
      if (!next) next = TakeLowest();
    }
    if (next) Leave(nodes_[*next].bound);
    if (const auto open = TakeLowest()) Leave(nodes_[*open].bound);
    return Conclude();
  }

 private:
  using Ranges = std::vector<IntegerRange>;

  // A node narrows one range of its parent.
  struct Node {
    int parent = -1;
    int integer = 0;
    IntegerRange range;
    SignedLog bound = kNoBound;
    double step = 0;  // From the parent's relaxed value to the range, in logarithms.
  };
  struct OpenNode {
    SignedLog bound;
    int node = 0;
    bool operator<(const OpenNode& other) const { return IsLower(other.bound, bound); }
  };

  [[nodiscard]] Ranges RangesOf(int node) const {
    Ranges ranges(integers_.size());
    for (; node > 0; node = nodes_[node].parent) {
      IntegerRange& range = ranges[nodes_[node].integer];
      range.lower = std::max(range.lower, nodes_[node].range.lower);
      range.upper = std::min(range.upper, nodes_[node].range.upper);
    }
    return ranges;
  }

  [[nodiscard]] bool CannotImprove(const SignedLog& bound) const {
    return best_.feasible && ShareBelow(bound, best_cost_) <= gap_tolerance_;
  }

  // Gives up a node, whose bound then limits what is proven.
  void Leave(const SignedLog& bound) {
    if (!left_bound_ || IsLower(bound, *left_bound_)) left_bound_ = bound;
  }

  std::optional<int> TakeLowest() {
    if (open_.empty()) return std::nullopt;
    const int node = open_.top().node;
    open_.pop();
    return node;
  }

  SignomialSummary SolveWithin(const Ranges& ranges) {
    const auto restricted = Restrict(program_, integers_, ranges, limits_.options().tolerance);
    if (!restricted) return {.status = Status::kInfeasible};
    // Another node's optimum would tie a signomial solve to one basin.
    SignomialSolver fresh;
    SignomialSummary result =
        (geometric_ ? solver_ : fresh).Solve(*restricted, log_start_, limits_);
    iterations_ += result.iterations;
    if (IsInterruption(result.status) || result.status == Status::kUnbounded) end_ = result.status;
    if (result.status == Status::kUnbounded) ray_ = result.ray;
    if (!HasPoint(result.status)) return result;
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      if (ranges[i].IsFixed()) result.log_x[integers_[i]] = std::log(ranges[i].lower);
    }
    if (std::ranges::all_of(ranges, &IntegerRange::IsFixed)) Offer(result);
    return result;
  }

  void Offer(const SignomialSummary& candidate) {
    const SignedLog cost = program_.rows[0].At(candidate.log_x);
    if (best_.feasible && !IsLower(cost, best_cost_)) return;
    best_ = candidate;
    best_.feasible = true;
    best_cost_ = cost;
    for (auto& optimum : best_.optima) {
      for (const int j : integers_) optimum.log_x[j] = best_.log_x[j];
    }
  }

  // Fixes each integer at floor(value + offset).
  void TryRounding(const Vector& values, double offset) {
    Ranges fixed;
    for (const double value : values) {
      const double whole = std::max(std::floor(value + offset), 1.0);
      fixed.push_back({whole, whole});
    }
    if (!end_) SolveWithin(fixed);
  }

  // Returns the node to dive into, if any. If the search ends first, that is this node again.
  std::optional<int> Explore(int node) {
    if (CannotImprove(nodes_[node].bound)) {
      Leave(nodes_[node].bound);
      return std::nullopt;
    }
    end_ = limits_.Interruption();
    if (!end_ && solved_nodes_ == limits_.options().max_nodes) end_ = Status::kNodeLimit;
    if (end_) return node;
    ++solved_nodes_;
    const Ranges ranges = RangesOf(node);
    const SignomialSummary relaxed = SolveWithin(ranges);
    const Status status = relaxed.status;
    if (end_) return node;
    if (status == Status::kInfeasible) return std::nullopt;
    if (status == Status::kLocallyInfeasible) {
      all_proven_infeasible_ = false;
      return std::nullopt;
    }
    if (!HasPoint(status)) return SplitUnsolved(node, ranges, status);
    if (std::ranges::all_of(ranges, &IntegerRange::IsFixed)) return std::nullopt;

    RaiseBound(nodes_[node], program_.rows[0].At(relaxed.log_x));
    Vector values;
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      const double value = std::min(std::exp(relaxed.log_x[integers_[i]]), kLargestInteger);
      values.push_back(std::clamp(value, ranges[i].lower, ranges[i].upper));
    }
    if (node == 0 || std::ranges::all_of(values, IsNearlyWhole)) TryRounding(values, 0.5);
    if (node == 0 && !CannotImprove(nodes_[0].bound)) {
      TryRounding(values, kNearlyWhole);
      TryRounding(values, 1 - kNearlyWhole);
    }
    if (CannotImprove(nodes_[node].bound)) return node;
    const int integer = branching_.Choose(values, ranges);
    if (values[integer] >= kLargestInteger) return GiveUp(node, Status::kStalled);
    return Split(node, integer, ranges[integer], values[integer]);
  }

  void RaiseBound(Node& node, const SignedLog& cost) {
    if (node.step != 0 && std::isfinite(node.bound.log)) {
      branching_.Learn(node.integer, node.step, std::clamp(ShareBelow(node.bound, cost), 0.0, 1.0));
    }
    if (IsLower(node.bound, cost) || !geometric_) node.bound = cost;
  }

  int Split(int node, int integer, const IntegerRange& range, double value) {
    const double below = std::min(std::floor(value), range.upper - 1);
    const SignedLog bound = nodes_[node].bound;
    const auto step_to = [&](double end) {
      return std::abs(end - value) < kNearlyWhole ? 0 : std::log(end / value);
    };
    Node nearer{node, integer, {range.lower, below}, bound, step_to(below)};
    Node farther{node, integer, {below + 1, range.upper}, bound, step_to(below + 1)};
    // A dive into a range without an end might never come back.
    if (value > below + 0.5 && (std::isfinite(range.upper) || !best_.feasible))
      std::swap(nearer, farther);
    open_.push({bound, static_cast<int>(nodes_.size())});
    nodes_.push_back(farther);
    nodes_.push_back(nearer);
    return static_cast<int>(nodes_.size()) - 1;
  }

  // A relaxation that failed says nothing, but smaller ones may succeed.
  std::optional<int> SplitUnsolved(int node, const Ranges& ranges, Status status) {
    for (int i = 0; i < std::ssize(ranges); ++i) {
      if (ranges[i].IsFixed() || !std::isfinite(ranges[i].upper)) continue;
      return Split(node, i, ranges[i], (ranges[i].lower + ranges[i].upper) / 2);
    }
    return GiveUp(node, status);
  }

  std::optional<int> GiveUp(int node, Status status) {
    failure_ = status;
    Leave(nodes_[node].bound);
    return std::nullopt;
  }

  [[nodiscard]] Status Verdict() const {
    const bool closed = best_.feasible && (!left_bound_ || CannotImprove(*left_bound_));
    if (end_ == Status::kUnbounded) return *end_;
    if (closed) return geometric_ ? Status::kOptimal : Status::kLocal;
    if (end_) return *end_;
    if (best_.feasible && !geometric_) return Status::kLocal;
    if (failure_) return *failure_;
    return all_proven_infeasible_ ? Status::kInfeasible : Status::kLocallyInfeasible;
  }

  SearchSummary Conclude() {
    const Status status = Verdict();
    if (best_.feasible) Leave(best_cost_);
    SearchSummary summary{std::move(best_), std::nullopt, solved_nodes_};
    if (status == Status::kUnbounded) summary.best = {.ray = std::move(ray_)};
    if (status != Status::kLocal) summary.best.optima.clear();
    summary.best.status = status;
    summary.best.iterations = iterations_;
    const bool has_bound = left_bound_ && IsLower(kNoBound, *left_bound_);
    if (geometric_ && has_bound && status != Status::kUnbounded) summary.bound = left_bound_;
    return summary;
  }

  const SignomialProgram& program_;
  const std::vector<int>& integers_;
  const Vector& log_start_;
  const Limits& limits_;
  double gap_tolerance_;
  bool geometric_;
  SignomialSolver solver_;

  std::vector<Node> nodes_;
  std::priority_queue<OpenNode> open_;
  Branching branching_;

  SignomialSummary best_;
  SignedLog best_cost_;
  std::optional<SignedLog> left_bound_;
  std::optional<Status> end_;      // What cut the search short.
  std::optional<Status> failure_;  // Why a node was given up.
  bool all_proven_infeasible_ = true;
  Vector ray_;
  int solved_nodes_ = 0;
  int iterations_ = 0;
};

}  // namespace

SearchSummary BranchAndBound(const SignomialProgram& program, const std::vector<int>& integers,
                             const Vector& log_start, const Limits& limits) {
  const double gap_tolerance = limits.options().gap_tolerance;
  SearchSummary summary = IntegerSearch(program, integers, log_start, limits, gap_tolerance).Run();
  if (summary.best.status != Status::kUnbounded) return summary;

  // A ray of the relaxation counts only from a point whose integers are whole. Along it they stay
  // or grow, until rounding them is within the tolerance. Any such point will do, so the gap is
  // 100%.
  SignomialProgram smallest = program;
  smallest.rows[0] = {.plus = {Term{}}};
  for (const int j : integers) smallest.rows[0].plus[0].powers.push_back({j, 1});
  const SearchSummary found = IntegerSearch(smallest, integers, log_start, limits, 1).Run();
  if (!found.best.feasible)
    summary.best = {.status = found.best.status, .iterations = summary.best.iterations};
  summary.best.iterations += found.best.iterations;
  summary.nodes += found.nodes;
  return summary;
}

}  // namespace gp::internal
