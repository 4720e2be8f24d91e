#include "src/report/summary_metrics.h"

#include <format>

namespace quantplan {
namespace {

std::string LabelOf(const Decision& decision) {
  if (decision.kind == Decision::kBoxes) return "Boxes found again";
  if (decision.kind == Decision::kTop) return "TopK's choices kept";
  return "Agreement of " + decision.result;
}

// The price of the limit, as far as it was measured: the nearest better candidate, which failed.
std::string DescribeScorePrice(const Plan& plan) {
  const UserScore& score = *plan.score;
  double passed = 0;
  for (const UserScore::Trial& trial : score.trials) {
    if (trial.score >= score.limit) passed = trial.amount;
  }
  std::optional<UserScore::Trial> next;
  for (const UserScore::Trial& trial : score.trials) {
    if (trial.score < score.limit && trial.amount < passed &&
        (!next || trial.amount > next->amount))
      next = trial;
  }
  if (!next)
    return std::format("--min-score: loosening it alone would not lower the {}.", plan.objective);
  return std::format("--min-score: a candidate with {} less {} scored {:g}.",
                     Percent(1 - next->amount / passed), plan.objective, next->score);
}

}  // namespace

void AddMetricRows(const Plan& plan, TextTable& results) {
  if (const std::optional<UserScore>& score = plan.score) {
    results.rows.push_back({"Your score", std::format("{:g}", score->of_plan),
                            std::format("{:g}", score->of_float), "",
                            std::format("{:g}", score->limit)});
  }
  if (!plan.measured) return;
  for (const auto& [decision, tally] : plan.measured->decisions) {
    const auto count = [](int64_t number) { return Grouped(static_cast<double>(number)); };
    results.rows.push_back({LabelOf(decision), count(tally.kept), count(tally.made),
                            tally.made > 0 ? Percent(tally.share()) : "", ""});
  }
}

void AddMetricSentences(const Plan& plan, Summary& summary) {
  if (plan.score) {
    summary.sentences.push_back(
        std::format("Your score was run {} times, first on the float model, which scores {:g}.",
                    plan.score->runs(), plan.score->of_float));
    if (plan.feasible()) {
      summary.sentences.back() += " It chose the plan, so other data may score a little lower.";
      summary.costs.push_back(DescribeScorePrice(plan));
    }
  }
  if (!plan.measured) return;
  for (const auto& [tensor, runs] : plan.measured->other_lengths) {
    summary.sentences.push_back(std::format(
        "In {} of the runs, '{}' has another length than in the float model, so its values could "
        "not be compared there.",
        runs, tensor));
    if (plan.measured->mostly_other_lengths.contains(tensor))
      summary.sentences.back() += " As that is most of the runs, they count as pure noise.";
  }
}

}  // namespace quantplan
