#include "src/plan/buckets.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

namespace quantplan {
namespace {

constexpr double kMostEntries = 2e6;

using Neighbours = std::vector<std::set<int>>;

void Tie(const std::vector<int>& tensors, Neighbours& neighbours) {
  for (const int tensor : tensors) {
    neighbours[tensor].insert(tensors.begin(), tensors.end());
    neighbours[tensor].erase(tensor);
  }
}

std::vector<int> TensorsOf(const Row& row) {
  std::vector<int> tensors;
  tensors.reserve(row.entries.size());
  for (const Row::Entry& entry : row.entries) tensors.push_back(entry.tensor);
  return tensors;
}

// Always eliminates the tensor whose bucket is smallest. Empty if the entries grow too many.
std::vector<Bucket> Eliminate(const AllocationProblem& problem, Neighbours neighbours) {
  std::vector<double> sizes(neighbours.size());
  std::set<std::pair<double, int>> queue;
  const auto enqueue = [&](int tensor) {
    queue.erase({sizes[tensor], tensor});
    sizes[tensor] = static_cast<double>(problem.bits[tensor].size());
    for (const int other : neighbours[tensor])
      sizes[tensor] *= static_cast<double>(problem.bits[other].size());
    queue.emplace(sizes[tensor], tensor);
  };
  for (int tensor = 0; tensor < std::ssize(sizes); ++tensor) enqueue(tensor);
  std::vector<Bucket> buckets;
  for (double entries = 0; !queue.empty();) {
    const auto [size, tensor] = queue.extract(queue.begin()).value();
    entries += size;
    if (entries > kMostEntries) return {};
    const std::vector<int> parents(neighbours[tensor].begin(), neighbours[tensor].end());
    Tie(parents, neighbours);
    for (const int parent : parents) {
      neighbours[parent].erase(tensor);
      enqueue(parent);
    }
    buckets.push_back({tensor, static_cast<int>(problem.bits[tensor].size()), parents});
    buckets.back().barred.resize(static_cast<size_t>(size));
  }
  return buckets;
}

}  // namespace

std::optional<Buckets> Buckets::Make(const AllocationProblem& problem,
                                     const std::vector<Row>& summed,
                                     const std::vector<CappedRow>& ties) {
  Neighbours neighbours(problem.bits.size());
  for (const CappedRow& tie : ties) {
    if (std::exp2(tie.row.entries.size()) > kMostEntries) return std::nullopt;
    Tie(TensorsOf(tie.row), neighbours);
  }
  for (const Row& row : summed) {
    for (const Row::Product& product : row.products)
      Tie({product.first, product.second}, neighbours);
  }
  Buckets made(problem);
  std::vector<Bucket>& buckets = made.buckets_ = Eliminate(problem, std::move(neighbours));
  if (buckets.empty()) return std::nullopt;

  // Each term goes to the bucket of whichever of its tensors is eliminated first.
  std::vector<int> position(buckets.size());
  for (int b = 0; const Bucket& bucket : buckets) position[bucket.tensor] = b++;
  const auto home = [&](const std::vector<int>& tensors) {
    return position[std::ranges::min(tensors, {}, [&](int tensor) { return position[tensor]; })];
  };
  std::vector<std::vector<Row>> own_terms(buckets.size(), std::vector<Row>(summed.size()));
  std::vector<std::vector<const CappedRow*>> own_ties(buckets.size());
  for (size_t r = 0; r < summed.size(); ++r) {
    for (const Row::Entry& entry : summed[r].entries)
      own_terms[position[entry.tensor]][r].entries.push_back(entry);
    for (const Row::Product& p : summed[r].products)
      own_terms[home({p.first, p.second})][r].products.push_back(p);
  }
  for (const CappedRow& tie : ties) own_ties[home(TensorsOf(tie.row))].push_back(&tie);
  Choice choice = problem.Narrowest();
  for (int b = 0; b < std::ssize(buckets); ++b) {
    made.Fill(buckets[b], own_terms[b], own_ties[b], choice);
    if (!buckets[b].parents.empty()) buckets[home(buckets[b].parents)].children.emplace_back(b, 0);
  }
  return made;
}

void Buckets::Fill(Bucket& bucket, const std::vector<Row>& summed,
                   std::span<const CappedRow* const> ties, Choice& choice) const {
  for (size_t entry = 0; entry < bucket.barred.size(); ++entry) {
    choice[bucket.tensor] = static_cast<int>(entry % bucket.options);
    size_t rest = entry / bucket.options;
    for (const int parent : bucket.parents | std::views::reverse) {
      choice[parent] = static_cast<int>(rest % problem_->bits[parent].size());
      rest /= problem_->bits[parent].size();
    }
    for (const CappedRow* tie : ties) {
      if (problem_->Value(tie->row, choice) > tie->cap) bucket.barred[entry] = INFINITY;
    }
    for (const Row& row : summed) bucket.loads.push_back(problem_->Value(row, choice));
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
  Choice choice = problem_->Widest();  // A tensor for which nothing matters stays wide.
  for (const Bucket& bucket : buckets_ | std::views::reverse) {
    const double* regrets = &bucket.regrets[FirstEntry(bucket, choice)];
    while (regrets[choice[bucket.tensor]] > 0) --choice[bucket.tensor];
  }
  return choice;
}

}  // namespace quantplan
