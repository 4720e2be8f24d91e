// Puts a price on each limit that spans the whole problem, and keeps the local ones exactly. For
// any prices p >= 0, with the least priced sum L and a choice's regret R over it,
//
//   objective = L + R + p . (room left under the limits) >= L + R.
//
// Cutting planes find the prices with the highest L. Then all choices are visited in rising regret,
// until L + R reaches the best that fits.
#include <Highs.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "solver/discrete/buckets.h"

namespace discrete {
namespace {

// The prices are final after so many cuts, or when the next could gain less than the tolerance.
constexpr int kMostCuts = 100;
constexpr double kCutTolerance = 1e-5;
constexpr double kHighestElasticity = 1e8;  // Keeps the first cuts' programs bounded.
constexpr int64_t kMostVisits = 400'000;    // Counted, not timed, so that a plan can be repeated.
constexpr int kPasses = 12;                 // Each allows 1.4 times the regret of the one before.
constexpr double kRoundoff = 1e-10;

class PricedSearch {
 public:
  // The first row is the objective, and has no cap.
  PricedSearch(const Problem& problem, std::vector<Row> rows, std::vector<double> caps,
               Buckets buckets, const Choice& known)
      : problem_(problem),
        rows_(std::move(rows)),
        caps_(std::move(caps)),
        buckets_(std::move(buckets)),
        prices_(rows_.size()) {
    prices_[0] = 1;
    if (!known.empty()) Offer(known);
  }

  std::optional<Found> Run() {
    if (!Price()) return std::nullopt;
    const double ceiling = Bounds(rows_[0]).second;
    if (!Closed(bound_)) FindPrices();
    if (bound_ > ceiling * (1 + 1e-6)) return std::nullopt;
    const std::vector<double> best_prices = prices_;
    Repair();
    prices_ = best_prices;
    Price();
    const double least = bound_;
    const double span = (best_.empty() ? ceiling + 1 : best_value_) - least;
    double proven = least;
    for (int pass = kPasses; pass >= 0 && !Closed(proven); --pass) {
      const double allowed = span * std::exp2(-pass / 2.0);
      if (!Visit(allowed)) break;
      proven = least + allowed;
    }
    if (best_.empty()) return proven > ceiling ? std::nullopt : std::optional(Found{{}, 1});
    return Found{best_, Closed(proven) ? 0 : 1 - std::max(proven, 0.0) / best_value_};
  }

 private:
  [[nodiscard]] bool Closed(double proven) const { return proven >= best_value_ * (1 - kRoundoff); }

  // Sets values_, and keeps the choice if it is the best that fits.
  void Offer(const Choice& choice) {
    values_.clear();
    for (const Row& row : rows_) values_.push_back(row.Value(choice));
    if (!Fits(values_.data()) || values_[0] >= best_value_) return;
    best_ = choice;
    best_value_ = values_[0];
  }

  [[nodiscard]] bool Fits(const double* values) const {
    return std::equal(caps_.begin() + 1, caps_.end(), values + 1, std::greater_equal{});
  }

  // Sets bound_ to L at the present prices.
  bool Price() {
    const std::optional<Choice> choice = buckets_.Minimize(prices_);
    if (!choice) return false;
    Offer(*choice);
    bound_ = values_[0];
    for (size_t r = 1; r < rows_.size(); ++r) bound_ += prices_[r] * (values_[r] - caps_[r]);
    return true;
  }

  // Each choice seen bounds L from above by a plane. The variables are L and the prices, in units
  // of the objective and of each cap.
  void FindPrices() {
    unit_ = values_[0] > 0 ? values_[0] : best_.empty() ? 1 : best_value_;
    Highs master;
    master.setOptionValue("output_flag", false);
    master.setOptionValue("threads", 1);
    master.setOptionValue("presolve", "off");
    std::vector<HighsInt> columns(rows_.size());
    std::iota(columns.begin(), columns.end(), 0);
    master.addCol(-1, 0, kHighsInf, 0, nullptr, nullptr);
    for (size_t r = 1; r < rows_.size(); ++r)
      master.addCol(0, 0, kHighestElasticity, 0, nullptr, nullptr);
    std::pair best(bound_, prices_);
    for (int cut = 0; cut < kMostCuts && !Closed(best.first); ++cut) {
      std::vector<double> plane = {1};
      for (size_t r = 1; r < rows_.size(); ++r) plane.push_back(1 - values_[r] / caps_[r]);
      master.addRow(-kHighsInf, values_[0] / unit_, std::ssize(plane), columns.data(),
                    plane.data());
      master.run();
      const std::vector<double>& peak = master.getSolution().col_value;
      if (master.getModelStatus() != HighsModelStatus::kOptimal ||
          peak[0] * unit_ <= best.first * (1 + kCutTolerance))
        break;
      for (size_t r = 1; r < rows_.size(); ++r)
        prices_[r] = std::max(peak[r], 0.0) * unit_ / caps_[r];
      Price();
      best = std::max(best, std::pair(bound_, prices_));
    }
    std::tie(bound_, prices_) = best;
  }

  // At the best prices the choice wavers about the caps. Raises those of the limits that it breaks.
  void Repair() {
    for (int step = 0; step < 40 && Price() && !Fits(values_.data()); ++step) {
      const double rise = 1e-3 * std::pow(1.4, step);
      for (size_t r = 1; r < rows_.size(); ++r) {
        if (values_[r] > caps_[r]) prices_[r] += rise * (prices_[r] + 1e-3 * unit_ / caps_[r]);
      }
    }
  }

  // Offers every choice whose regret is below `allowed`, depth first. False if it is cut short.
  bool Visit(double allowed) {
    const std::vector<Bucket>& buckets = buckets_.all();
    const size_t width = rows_.size() + 1;  // Each row's sum so far, then the regret.
    std::vector<double> sums((buckets.size() + 1) * width);
    for (size_t r = 0; r < rows_.size(); ++r) sums[buckets.size() * width + r] = rows_[r].fixed;
    std::vector<size_t> first(buckets.size());
    Choice choice(buckets.size(), -1);
    for (size_t b = buckets.size() - 1; b < buckets.size();) {
      const Bucket& bucket = buckets[b];
      int& option = choice[bucket.variable];
      if (option < 0) first[b] = buckets_.FirstEntry(bucket, choice);
      double* here = &sums[b * width];
      const double* above = here + width;
      const double room = std::min(allowed, best_value_ - bound_) - above[width - 1];
      do ++option;
      while (option < bucket.options && !(bucket.regrets[first[b] + option] < room));
      if (option == bucket.options) {
        option = -1;
        ++b;
        continue;
      }
      if (++visits_ > kMostVisits) return false;
      const size_t entry = first[b] + option;
      for (size_t r = 0; r < rows_.size(); ++r)
        here[r] = above[r] + bucket.loads[entry * rows_.size() + r];
      here[width - 1] = above[width - 1] + bucket.regrets[entry];
      if (b > 0) {
        --b;
      } else if (here[0] < best_value_ && Fits(here)) {
        Offer(choice);
      }
    }
    return true;
  }

  const Problem& problem_;
  std::vector<Row> rows_;
  std::vector<double> caps_;
  Buckets buckets_;
  std::vector<double> prices_;
  std::vector<double> values_;  // Of the choice that was offered last.
  double unit_ = 1;
  double bound_ = 0;
  Choice best_;
  double best_value_ = INFINITY;
  int64_t visits_ = 0;
};

}  // namespace

std::optional<Found> SearchPriced(const Problem& problem, const Row& objective,
                                  const std::vector<CappedRow>& limits, const Choice& known) {
  std::vector<Row> rows = {objective};
  std::vector<double> caps = {INFINITY};
  std::vector<CappedRow> ties;
  for (const CappedRow& limit : limits) {
    if (limit.local) {
      ties.push_back(limit);
    } else {
      rows.push_back(limit.row);
      caps.push_back(std::max(limit.cap, 1e-300));
    }
  }
  std::optional<Buckets> buckets = Buckets::Make(problem, rows, ties);
  if (!buckets) return Found{known, 1};
  return PricedSearch(problem, std::move(rows), std::move(caps), std::move(*buckets), known).Run();
}

}  // namespace discrete
