#include "src/report/summary.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "src/base/text.h"
#include "src/report/deployment.h"
#include "src/report/summary_gguf.h"
#include "src/report/summary_metrics.h"

namespace quantplan {
namespace {

constexpr size_t kChangesNamed = 3;
constexpr double kLongestBar = 20;

// Two digits, however small the share is.
std::string Slight(double share) {
  return share < 0.1 ? std::format("{:.2g}%", 100 * share) : Percent(share);
}

std::string InUnits(Criterion criterion, double value) {
  if (criterion == Criterion::kKl) return std::format("{:.3g}", value);
  if (criterion == Criterion::kSqnr) return std::format("{:.1f} dB", value);
  return std::format("{:.2f}{}", value, criterion == Criterion::kAgreement ? "%" : " points");
}

std::string Loss(Criterion criterion, double loss) {
  return InUnits(criterion, InUsersUnits(criterion, loss));
}

std::string Milliseconds(double value) {
  return value >= 100 ? Grouped(value) + " ms" : std::format("{:.3g} ms", value);
}

std::string DescribeSlope(const Slope& slope, std::string_view unit, Resource objective,
                          const std::string& limit) {
  if (slope.objective_change == 0) return std::format("the {} is the same at {}", objective, limit);
  // The average hides the stairs, so the whole step is named too.
  return std::format("each 1% more {} {} the {} by about {} on average: {} in all, at {}", unit,
                     slope.rate() < 0 ? "lowers" : "raises", objective,
                     Slight(std::abs(slope.rate()) / 100), Slight(std::abs(slope.objective_change)),
                     limit);
}

const Price* FindPrice(const Plan& plan, const std::string& name) {
  const auto price = std::ranges::find(plan.prices, name, &Price::name);
  return price == plan.prices.end() ? nullptr : &*price;
}

// A grid's error goes to the first layer that reads it, or else to a last row.
TextTable LayerTable(const Structure& structure, const Plan& plan) {
  TextTable table{"Layers",
                  "lllrrrrl",
                  {{"Layer", "Operator", "Runs in", "Weight bits", "Input bits", "Weight bytes",
                    "Error share", ""}}};
  std::set<int> weights_seen, grids_seen;
  double rest = plan.error();
  const auto add = [&](Names row, double error) {
    const double share = plan.error() > 0 ? std::max(error, 0.0) / plan.error() : 0;
    row.push_back(Percent(share));
    row.emplace_back(static_cast<size_t>(std::lround(share * kLongestBar)), '#');
    table.rows.push_back(std::move(row));
  };
  const auto width = [](const WeightPlan& weight) {
    return BitsText(weight.format.bits) + (weight.reason == Reason::kPinned ? " (pinned)" : "");
  };
  const auto bytes = [&](size_t w) {
    return Grouped(
        static_cast<double>(plan.weights[w].format.Bytes(structure.weights[w].stored_elements())));
  };
  for (int l = 0; const Layer& layer : structure.layers) {
    const WeightPlan& weight = plan.weights[layer.weight];
    const GridPlan& input = plan.grids[layer.input_grid];
    const bool first = weights_seen.insert(layer.weight).second;
    double error =
        (first ? weight.error : 0) + (grids_seen.insert(layer.input_grid).second ? input.error : 0);
    std::string runs_in = plan.kernels.empty()         ? ""
                          : plan.kernels[l].is_integer ? "integers"
                                                       : "float";
    if (const auto converter = std::ranges::find(plan.converters, l++, &ConverterPlan::layer);
        converter != plan.converters.end()) {
      runs_in = std::format("{} tile{}, {}-bit ADC", converter->scales.size(),
                            converter->scales.size() > 1 ? "s" : "", converter->bits);
      error += converter->error;
    }
    add({layer.name, layer.op, runs_in, width(weight), BitsText(input.format.bits),
         first ? bytes(layer.weight) : "shared"},
        error);
    rest -= error;
  }
  for (size_t w = 0; w < structure.weights.size(); ++w) {
    const Weight& weight = structure.weights[w];
    if (!weight.layers.empty()) continue;
    add({weight.name, weight.kind == "table" ? "(table)" : "(weights)",
         plan.kernels.empty() ? "" : "float", width(plan.weights[w]), "", bytes(w)},
        plan.weights[w].error);
    rest -= plan.weights[w].error;
  }
  if (grids_seen.size() < plan.grids.size()) add({"(other activations)", "", "", "", "", ""}, rest);
  if (plan.kernels.empty() && plan.converters.empty()) {
    table.alignment.erase(2, 1);
    for (Names& row : table.rows) row.erase(row.begin() + 2);
  }
  return table;
}

TextTable FloatTable(const Structure& structure) {
  std::map<std::string, std::map<std::string, int>> counts;
  for (const Step& step : structure.steps) {
    if (!step.why_float.empty()) ++counts[step.why_float][step.ops[0]];
  }
  TextTable table{"Float operators", "ll", {{"Stays float because", "Operators"}}};
  for (const auto& [reason, ops] : counts) {
    Names listed;
    for (const auto& [op, count] : ops)
      listed.push_back(count > 1 ? std::format("{} {}", count, op) : op);
    table.rows.push_back({reason, Join(listed)});
  }
  return table;
}

void DescribeRules(const Structure& structure, const Plan& plan, Names& sentences) {
  std::map<std::string, std::pair<Names, double>> by_rule;
  for (const auto& [rule, layer, elasticity] : BindingRules(structure, plan)) {
    by_rule[rule].first.push_back(layer);
    by_rule[rule].second -= elasticity;
  }
  for (const auto& [rule, binding] : by_rule) {
    const auto& [layers, gain] = binding;
    sentences.push_back(
        std::format("The target's rule '{}' makes scales coarser in {}{}: loosening it by 1% would "
                    "lower the error by about {:.2g}%.",
                    rule, Join(layers | std::views::take(kChangesNamed)),
                    layers.size() > kChangesNamed ? " and more" : "", gain));
  }
  if (plan.pairing_cost > 0) {
    sentences.push_back(
        std::format("If the target could pair any widths, the {} would be {} lower.",
                    plan.objective, Slight(plan.pairing_cost)));
  }
  if (const std::optional<Slope>& slope = plan.adc_slope) {
    sentences.push_back(std::format(
        "--max-adc-bits: the mean is {:.2f} of {:g}, and {}.", plan.MeanAdcBits(), plan.adc_limit,
        DescribeSlope(*slope, "bits", plan.objective, std::format("{:g}", slope->limit))));
  }
}

// A limit on a size, in the unit of its flag.
std::string LimitText(const Price& price, double value) {
  if (price.is_whole()) return Grouped(value);
  return price.size == kLatency ? Milliseconds(value) : std::format("{:.4g}", value);
}

// What the user gets: size, time and accuracy beside the float model's.
TextTable ResultTable(const Profile& profile, const Plan& plan) {
  TextTable table{"Result", "lrrrr", {{"Result", "This plan", "Float", "Of float", "Limit"}}};
  const auto add = [&](const std::string& label, double value, double in_float, const auto& text,
                       const std::string& limit) {
    const Price* price = FindPrice(plan, limit);
    table.rows.push_back({label, text(value), text(in_float), Percent(value / in_float),
                          price ? LimitText(*price, price->limit) : ""});
  };
  const std::string guess = plan.measured ? "" : ", predicted";
  const double bytes = plan.totals.at(kFileSize), float_bytes = plan.totals_in_float.at(kFileSize);
  const bool is_compiled = plan.memory && plan.memory->npu;
  if (is_compiled)
    add("Flash after Vela", plan.totals.at(kFlash), float_bytes, Grouped, LimitName(kFlash));
  add(is_compiled ? "File bytes before Vela" : "File bytes" + guess, bytes, float_bytes, Grouped,
      LimitName(kFileSize));
  add(
      "Bits per weight" + guess, BitsPerWeight(profile.structure, bytes),
      BitsPerWeight(profile.structure, float_bytes),
      [](double bits) { return std::format("{:.2f}", bits); }, kMaxBitsPerWeight);
  if (plan.timed) {
    add("Time on one thread", 1e3 * plan.measured->seconds, 1e3 * plan.measured->float_seconds,
        Milliseconds, LimitName(kLatency));
  } else if (plan.totals.contains(kLatency)) {
    add("Time, predicted", 1e-6 * plan.totals.at(kLatency),
        1e-6 * plan.totals_in_float.at(kLatency), Milliseconds, LimitName(kLatency));
  }

  const Accuracy accuracy = plan.measured.value_or(Accuracy{});
  if (accuracy.drop) add("Top-1 accuracy", accuracy.top1, accuracy.float_top1, Percent, "");
  if (accuracy.tokens > 0) {
    const auto text = [](double perplexity) { return std::format("{:.3f}", perplexity); };
    add("Perplexity", accuracy.perplexity, accuracy.float_perplexity, text, "");
  }
  AddMetricRows(plan, table);
  const Criterion criterion = CriterionOf(profile.key.metric);
  double loss = plan.measured ? 0 : PredictLoss(criterion, plan.error(), profile.conversion);
  for (const auto& [part, noise] : accuracy.noise) loss = std::max(loss, noise.value);
  if (criterion == Criterion::kKl && accuracy.kl) loss = accuracy.kl->value;
  const char* measure = criterion == Criterion::kKl ? "KL divergence"
                        : accuracy.noise.size() > 1 ? "Least SQNR"
                                                    : "SQNR";
  if (profile.structure.is_gguf()) measure = "KL divergence per token";
  const Price* price = FindPrice(plan, NameOf(criterion));
  table.rows.push_back({measure + guess, Loss(criterion, loss), "exact", "",
                        price ? InUnits(criterion, price->limit) : ""});
  return table;
}

TextTable TotalsTable(const Structure& structure, const Plan& plan) {
  TextTable table{"Totals", "lrrr", {{"Total", "This plan", "Of 8-bit", "Limit"}}};
  for (const Size& size : Sizes()) {
    const Price* price = FindPrice(plan, LimitName(size.name));
    if (structure.is_gguf() && !price) continue;  // The file's size says it all.
    const double total = plan.totals.at(size.name);
    std::string label = size.label;
    if (size.name == kRam && structure.on_microcontroller()) label = "Arena bytes";
    if (IsEstimated(size.name, structure) && !plan.memory) label += ", estimated";
    table.rows.push_back({label, Grouped(total),
                          Percent(total / std::max(plan.totals_at_8_bits.at(size.name), 1.0)),
                          price ? Grouped(price->limit) : ""});
  }
  return table;
}

TextTable AccuracyTable(const Profile& profile, const Plan& plan) {
  const Accuracy accuracy = plan.measured.value_or(Accuracy{});
  const char* bound = accuracy.evidence.is_estimate() ? "Estimate" : "90% bound";
  TextTable table{
      "Accuracy", "lrrrr", {{"Against float", "Predicted", "Measured", bound, "Limit"}}};
  const auto add = [&](const std::string& label, Criterion criterion,
                       const std::optional<Estimate>& measured, bool predicted) {
    const Price* price = FindPrice(plan, NameOf(criterion));
    table.rows.push_back(
        {label,
         predicted ? Loss(criterion, PredictLoss(criterion, plan.error(), profile.conversion)) : "",
         measured ? Loss(criterion, measured->value) : "",
         measured ? Loss(criterion, measured->bound) : "",
         price ? InUnits(criterion, price->limit) : ""});
  };
  const bool classes = profile.key.metric == Metric::kKl || accuracy.drop ||
                       FindPrice(plan, "max_kl") || FindPrice(plan, "min_agreement");
  if (classes && !profile.conversion.has_classes) {
    add("Decisions kept", Criterion::kAgreement, accuracy.disagreement, false);
  } else if (classes) {
    add("KL divergence", Criterion::kKl, accuracy.kl, true);
    add("Top-1 agreement", Criterion::kAgreement, accuracy.disagreement, true);
  }
  if (accuracy.drop) {
    add(std::format("Top-1 drop, {} to {}", Percent(accuracy.float_top1), Percent(accuracy.top1)),
        Criterion::kDrop, accuracy.drop, false);
  }
  if (accuracy.noise.size() != 1) add("SQNR, all outputs", Criterion::kSqnr, std::nullopt, true);
  for (const auto& [part, noise] : accuracy.noise)
    add("SQNR of " + part, Criterion::kSqnr, noise, accuracy.noise.size() == 1);
  return table;
}

std::string DescribePrice(const Plan& plan, const Price& price) {
  const std::string flag = FlagOf(price.name);
  const Resource objective = plan.objective;
  if (!price.size && plan.HasRaisedTensors())
    return flag + ": a looser limit would need fewer tensors above their default widths.";
  const auto limit_text = [&](double value) {
    return price.size ? LimitText(price, value) : InUnits(price.criterion, value);
  };
  std::string text = flag + ": ";
  if (price.slope && price.slope->objective_change != 0) {
    text += DescribeSlope(*price.slope, price.size ? FindSize(*price.size).unit : "loss", objective,
                          limit_text(price.slope->limit));
    if (!price.next) return text + ".";
    text += ". ";
  }
  if (!price.next)
    return text + std::format("loosening it alone would not lower the {}.", objective);
  const NextStep& next = *price.next;
  if (price.is_whole()) {
    text += std::format("The plan next changes at {} ({} more)", Grouped(next.limit),
                        Grouped(next.limit - price.limit));
  } else {
    text += "The plan next changes at about " + limit_text(next.limit);
  }
  Names changes;
  for (const auto& change : next.changes | std::views::take(kChangesNamed)) {
    if (!change.to_type.empty()) {
      changes.push_back(
          std::format("{} {} -> {}", change.tensor, change.from_type, change.to_type));
      continue;
    }
    changes.push_back(std::format("{} {} -> {}{}", change.tensor, BitsText(change.from_bits),
                                  BitsText(change.to_bits),
                                  change.to_bits == kFloatBits ? "" : " bits"));
  }
  if (next.changes.size() > kChangesNamed)
    changes.push_back(std::format("and {} more", next.changes.size() - kChangesNamed));
  return text + std::format(", lowering the {} by {}: {}.", objective,
                            Slight(-next.objective_change), Join(changes));
}

std::string DescribeEvidence(const Structure& structure, const Plan& plan) {
  if (!plan.measured) return "Planned from a profile: no model was written or measured.";
  if (structure.is_gguf()) return DescribeText(*plan.measured);
  const Evidence& evidence = plan.measured->evidence;
  const char* how =
      structure.on_microcontroller() ? "with TFLite Micro's integer arithmetic" : "in ONNX Runtime";
  std::string text = std::format("Measured {} on {} samples ({}).", how, evidence.samples,
                                 NameOf(evidence.source));
  if (!evidence.is_estimate()) return text;
  return text +
         std::format(
             " That gives an estimate: a bound needs {} distinct samples that no fit has seen.",
             evidence.samples_for_bound);
}

// As "3 at 4, 5 at 8", of the tensors that count in this size.
std::string CountWidths(const Plan& plan, Resource size) {
  std::map<int, int> counts;
  const bool weights = size != kRam && size != kTraffic;
  const bool grids = size != kWeights && size != kFlash && size != kFileSize;
  for (const WeightPlan& weight : plan.weights) counts[weight.format.bits] += weights;
  for (const GridPlan& grid : plan.grids) counts[grid.format.bits] += grids;
  Names widths;
  for (const auto& [bits, count] : counts) {
    if (count > 0) widths.push_back(std::format("{} at {}", count, BitsText(bits)));
  }
  return Join(widths);
}

Summary MessagesOf(const Plan& plan) {
  return {.sentences = DescribeConflicts(plan),
          .notes = plan.notes,
          .warnings = plan.warnings,
          .first_warnings = plan.first_warnings};
}

}  // namespace

Names DescribeConflicts(const Plan& plan) {
  Names sentences;
  for (const auto& [limit, asked, nearest, nearest_share] : plan.conflicts) {
    if (nearest_share > 0) {
      sentences.push_back(
          std::format("No plan meets {} {:.3g}ms; the nearest value that can be met is {:g}ms, or "
                      "{:g}% of the float model's time.",
                      FlagOf(limit), asked, nearest, 100 * nearest_share));
      continue;
    }
    sentences.push_back(
        std::format("No plan meets {} {:.15g}; the nearest value that can be met is {:.15g}.",
                    FlagOf(limit), asked, nearest));
  }
  return sentences;
}

Summary Summarize(const Profile& profile, const Plan& plan) {
  Summary summary = MessagesOf(plan);
  if (!plan.feasible()) {
    AddMetricSentences(plan, summary);
    return summary;
  }
  summary.tables = {ResultTable(profile, plan)};
  if (profile.structure.is_gguf()) {
    summary.tables.push_back(KindTable(profile.structure, plan));
  } else {
    summary.tables.push_back(LayerTable(profile.structure, plan));
    summary.tables.push_back(FloatTable(profile.structure));
  }
  summary.tables.push_back(TotalsTable(profile.structure, plan));
  summary.tables.push_back(AccuracyTable(profile, plan));
  std::erase_if(summary.tables, [](const TextTable& table) { return table.rows.size() == 1; });
  summary.sentences.push_back(DescribeEvidence(profile.structure, plan));
  AddMetricSentences(plan, summary);
  AddDeployment(plan, summary);
  if (plan.timed) {
    summary.sentences.push_back(std::format(
        "{} of {} layers run as integer kernels.",
        std::ranges::count(plan.kernels, true, &Kernel::is_integer), plan.kernels.size()));
  }
  if (plan.gap > 0)
    summary.sentences.push_back(std::format(
        "The search was cut short; the plan is within {} of the best.", Slight(plan.gap)));
  for (const Price& price : plan.prices) summary.costs.push_back(DescribePrice(plan, price));
  DescribeRules(profile.structure, plan, summary.costs);
  return summary;
}

Summary SummarizeFrontier(const Profile& profile, const std::vector<Plan>& plans, Resource size) {
  Summary summary = MessagesOf(plans[0]);
  const Criterion criterion = CriterionOf(profile.key.metric);
  const bool is_gguf = profile.structure.is_gguf();
  TextTable table{"Frontier",
                  "rrrl",
                  {{FlagOf(LimitName(size)), size == kLatency ? "Of float" : "Of 8-bit",
                    criterion == Criterion::kKl ? "Predicted KL" : "Predicted SQNR",
                    is_gguf ? "Tensors of each type" : "Tensors at each width"}}};
  for (const Plan& plan : plans) {
    if (!plan.feasible()) continue;
    const double total = plan.totals.at(size);
    const Amounts& whole = size == kLatency ? plan.totals_in_float : plan.totals_at_8_bits;
    table.rows.push_back({size == kLatency ? Milliseconds(1e-6 * total) : Grouped(total),
                          Percent(total / whole.at(size)),
                          Loss(criterion, PredictLoss(criterion, plan.error(), profile.conversion)),
                          is_gguf ? CountTypes(plan) : CountWidths(plan, size)});
  }
  if (plans[0].feasible()) summary.tables.push_back(std::move(table));

  return summary;
}

}  // namespace quantplan
