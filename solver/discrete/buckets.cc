#include "solver/discrete/buckets.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace discrete {
namespace {

// The tables are filled again at every price, so together they must take only milliseconds.
constexpr double kMostEntries = 2e6;

using Neighbours = std::vector<std::set<int>>;

void Tie(const std::vector<int>& variables, Neighbours& neighbours) {
  for (const int variable : variables) {
    neighbours[variable].insert(variables.begin(), variables.end());
    neighbours[variable].erase(variable);
  }
}

std::vector<int> VariablesOf(const Row& row) {
  std::vector<int> variables;
  variables.reserve(row.unary.size());
  for (const Row::Unary& entry : row.unary) variables.push_back(entry.variable);
  return variables;
}

// Always eliminates the variable whose bucket is smallest. Empty if the entries grow too many.
std::vector<Bucket> Eliminate(const Problem& problem, Neighbours neighbours) {
  std::vector<double> sizes(neighbours.size());
  std::set<std::pair<double, int>> queue;
  const auto enqueue = [&](int variable) {
    queue.erase({sizes[variable], variable});
    sizes[variable] = static_cast<double>(problem.levels[variable].size());
    for (const int other : neighbours[variable])
      sizes[variable] *= static_cast<double>(problem.levels[other].size());
    queue.emplace(sizes[variable], variable);
  };
  for (int variable = 0; variable < std::ssize(sizes); ++variable) enqueue(variable);
  std::vector<Bucket> buckets;
  for (double entries = 0; !queue.empty();) {
    const auto [size, variable] = queue.extract(queue.begin()).value();
    entries += size;
    if (entries > kMostEntries) return {};
    const std::vector<int> parents(neighbours[variable].begin(), neighbours[variable].end());
    Tie(parents, neighbours);
    for (const int parent : parents) {
      neighbours[parent].erase(variable);
      enqueue(parent);
    }
    buckets.push_back({variable, static_cast<int>(problem.levels[variable].size()), parents});
    buckets.back().barred.resize(static_cast<size_t>(size));
  }
  return buckets;
}

}  // namespace

std::optional<Buckets> Buckets::Make(const Problem& problem, const std::vector<Row>& summed,
                                     const std::vector<CappedRow>& ties) {
  Neighbours neighbours(problem.levels.size());
  for (const CappedRow& tie : ties) {
    if (std::exp2(tie.row.unary.size()) > kMostEntries) return std::nullopt;
    Tie(VariablesOf(tie.row), neighbours);
  }
  for (const Row& row : summed) {
    for (const Row::Pairwise& product : row.pairwise)
      Tie({product.first, product.second}, neighbours);
  }
  Buckets made(problem);
  std::vector<Bucket>& buckets = made.buckets_ = Eliminate(problem, std::move(neighbours));
  if (buckets.empty()) return std::nullopt;

  // Each term goes to the bucket of whichever of its variables is eliminated first.
  std::vector<int> position(buckets.size());
  for (int b = 0; const Bucket& bucket : buckets) position[bucket.variable] = b++;
  const auto home = [&](const std::vector<int>& variables) {
    return position[std::ranges::min(variables, {},
                                     [&](int variable) { return position[variable]; })];
  };
  std::vector<std::vector<Row>> own_terms(buckets.size(), std::vector<Row>(summed.size()));
  std::vector<std::vector<const CappedRow*>> own_ties(buckets.size());
  for (size_t r = 0; r < summed.size(); ++r) {
    for (const Row::Unary& entry : summed[r].unary)
      own_terms[position[entry.variable]][r].unary.push_back(entry);
    for (const Row::Pairwise& p : summed[r].pairwise)
      own_terms[home({p.first, p.second})][r].pairwise.push_back(p);
  }
  for (const CappedRow& tie : ties) own_ties[home(VariablesOf(tie.row))].push_back(&tie);
  Choice choice = problem.Lowest();
  for (int b = 0; b < std::ssize(buckets); ++b) {
    made.Fill(buckets[b], own_terms[b], own_ties[b], choice);
    if (!buckets[b].parents.empty()) buckets[home(buckets[b].parents)].children.emplace_back(b, 0);
  }
  return made;
}

void Buckets::Fill(Bucket& bucket, const std::vector<Row>& summed,
                   std::span<const CappedRow* const> ties, Choice& choice) const {
  for (size_t entry = 0; entry < bucket.barred.size(); ++entry) {
    choice[bucket.variable] = static_cast<int>(entry % bucket.options);
    size_t rest = entry / bucket.options;
    for (const int parent : bucket.parents | std::views::reverse) {
      choice[parent] = static_cast<int>(rest % problem_->levels[parent].size());
      rest /= problem_->levels[parent].size();
    }
    for (const CappedRow* tie : ties) {
      if (tie->row.Value(choice) > tie->cap) bucket.barred[entry] = INFINITY;
    }
    for (const Row& row : summed) bucket.loads.push_back(row.Value(choice));
    for (auto& [child, indices] : bucket.children) {
      indices.push_back(
          static_cast<int>(FirstEntry(buckets_[child], choice) / buckets_[child].options));
    }
  }
  bucket.least.resize(bucket.barred.size() / bucket.options);
}

std::optional<Choice> Buckets::Minimize(const std::vector<double>& prices) {
  for (Bucket& bucket : buckets_) {
    std::vector<double>& sums = bucket.regrets = bucket.barred;
    for (size_t r = 0; r < prices.size(); ++r) {
      for (size_t e = 0; e < sums.size(); ++e)
        sums[e] += prices[r] * bucket.loads[e * prices.size() + r];
    }
    for (const auto& [child, indices] : bucket.children) {
      for (size_t e = 0; e < sums.size(); ++e) sums[e] += buckets_[child].least[indices[e]];
    }
    for (size_t p = 0; p < bucket.least.size(); ++p) {
      const std::span own(&sums[p * bucket.options], bucket.options);
      const double least = bucket.least[p] = std::ranges::min(own);
      for (double& sum : own) sum -= std::isfinite(least) ? least : 0;
    }
    if (bucket.parents.empty() && std::isinf(bucket.least[0])) return std::nullopt;
  }
  Choice choice =
      problem_->Highest();  // A variable for which nothing matters stays at its highest.
  for (const Bucket& bucket : buckets_ | std::views::reverse) {
    const double* regrets = &bucket.regrets[FirstEntry(bucket, choice)];
    while (regrets[choice[bucket.variable]] > 0) --choice[bucket.variable];
  }
  return choice;
}

}  // namespace discrete
