#include <nlohmann/json.hpp>

#include "src/base/json_text.h"
#include "src/base/text.h"
#include "src/report/deployment.h"
#include "src/report/report.h"

namespace quantplan {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson Whole(double value) { return static_cast<int64_t>(value); }

OrderedJson Totals(const Amounts& totals) {
  OrderedJson json;
  for (const Size& size : Sizes()) json[size.total] = Whole(totals.at(size.name));
  return json;
}

// The time is left out for a target that has no times.
OrderedJson FileTotals(const Structure& structure, const Amounts& totals) {
  OrderedJson json = {{FindSize(kFileSize).total, Whole(totals.at(kFileSize))},
                      {"bits_per_weight", BitsPerWeight(structure, totals.at(kFileSize))}};
  if (totals.contains(kLatency)) json[FindSize(kLatency).total] = Whole(totals.at(kLatency));
  return json;
}

OrderedJson AllTotals(const Structure& structure, const Amounts& totals) {
  OrderedJson json = Totals(totals);
  json.update(FileTotals(structure, totals));
  json["peak_tensor_bytes"] = Whole(totals.at(kTensorPeak));
  return json;
}

OrderedJson Style(const OnnxStyle& style) {
  OrderedJson json = {{"writer", style.writer}};
  if (style.opset != 0) json["opset"] = style.opset;
  if (style.opset_named) json["opset_named"] = true;
  return json;
}

OrderedJson Predicted(const Profile& profile, const Plan& plan) {
  const auto predict = [&](Criterion criterion) {
    return InUsersUnits(criterion, PredictLoss(criterion, plan.error(), profile.conversion));
  };
  OrderedJson json = {{"error", plan.error()}, {"sqnr_db", predict(Criterion::kSqnr)}};
  if (profile.conversion.has_classes) json["kl"] = predict(Criterion::kKl);
  return json;
}

OrderedJson Measured(const Plan& plan) {
  if (!plan.measured) return nullptr;
  const Accuracy& accuracy = *plan.measured;
  OrderedJson json = {{"on", NameOf(accuracy.evidence.source)},
                      {"samples", accuracy.evidence.samples},
                      {"kind", accuracy.evidence.is_estimate() ? "estimate" : "bound"},
                      {"samples_for_bound", accuracy.evidence.samples_for_bound}};
  OrderedJson bounds;
  const auto add = [&](const OrderedJson::json_pointer& key, Criterion criterion,
                       const std::optional<Estimate>& estimate) {
    if (!estimate) return;
    json[key] = InUsersUnits(criterion, estimate->value);
    bounds[key] = InUsersUnits(criterion, estimate->bound);
  };
  const OrderedJson::json_pointer root;
  json["sqnr_db"] = bounds["sqnr_db"] = OrderedJson::object();
  for (const auto& [part, noise] : accuracy.noise)
    add(root / "sqnr_db" / part, Criterion::kSqnr, noise);
  add(root / "kl", Criterion::kKl, accuracy.kl);
  add(root / "agreement", Criterion::kAgreement, accuracy.disagreement);
  add(root / "drop", Criterion::kDrop, accuracy.drop);
  if (accuracy.drop) {
    json["top1"] = 100 * accuracy.top1;
    json["float_top1"] = 100 * accuracy.float_top1;
  }
  if (accuracy.tokens > 0) {
    json["tokens"] = accuracy.tokens;
    json["perplexity"] = accuracy.perplexity;
    json["float_perplexity"] = accuracy.float_perplexity;
    json["kl_with_8_bit_inputs"] = accuracy.kl_with_8_bit_inputs;
  }
  for (const auto& [decision, tally] : accuracy.decisions) {
    OrderedJson& entry = json["decisions"].emplace_back();
    entry = {{"tensor", decision.result},
             {"op", decision.op},
             {"made", tally.made},
             {"kept", tally.kept}};
    entry[decision.kind == Decision::kBoxes ? "boxes_found_again" : "agreement"] =
        100 * tally.share();
  }
  if (!accuracy.other_lengths.empty()) json["other_lengths"] = accuracy.other_lengths;
  json["bounds"] = bounds;
  return json;
}

OrderedJson ScoreEntry(const Plan& plan) {
  const UserScore& score = *plan.score;
  OrderedJson json = {{"value", plan.feasible() ? OrderedJson(score.of_plan) : OrderedJson()},
                      {"float", score.of_float},
                      {"limit", score.limit},
                      {"runs", score.runs()}};
  for (const UserScore::Trial& trial : score.trials)
    json["candidates"].push_back({{"objective", trial.amount}, {"score", trial.score}});
  return json;
}

std::string Why(const TensorPlan& tensor) {
  if (tensor.reason == Reason::kRule) return tensor.rule;
  const std::map<Reason, const char*> words = {
      {Reason::kChosen, "chosen"},
      {Reason::kOnlyOption, "the only width allowed"},
      {Reason::kPinned, "pinned"},
      {Reason::kRaised, "raised to meet the accuracy limit"}};
  return words.at(tensor.reason);
}

OrderedJson TensorEntry(const std::string& name, const char* kind, const Names& layers,
                        const NumberFormat& format, int64_t elements,
                        const std::vector<float>& scales, int axis, const std::string& why) {
  return {
      {"name", name},
      {"kind", kind},
      {"layers", layers},
      {"bits", format.bits},
      {"format", format.name},
      {"signed", true},
      {"axis", scales.size() > 1 ? OrderedJson(axis) : OrderedJson()},
      {"scale", scales.empty() ? OrderedJson() : OrderedJson(scales)},
      {"zero_point", scales.empty() ? OrderedJson() : OrderedJson(std::vector<int>(scales.size()))},
      {"bytes", format.Bytes(elements)},
      {"why", why}};
}

Names ReadersOf(const Structure& structure, const Weight& weight) {
  Names readers = weight.readers;
  for (const int l : weight.layers) readers.push_back(structure.layers[l].name);
  return readers;
}

// The blocks of model.gguf hold the scales, so this has none.
OrderedJson GgufTensors(const Structure& structure, const Plan& plan) {
  OrderedJson tensors = OrderedJson::array();
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const Weight& weight = structure.weights[w];
    const WeightPlan& planned = plan.weights[w];
    OrderedJson entry = TensorEntry(weight.name, "weight", ReadersOf(structure, weight),
                                    planned.format, weight.elements(), {}, 0, Why(planned));
    entry["format"] = TypeName(planned.format);
    entry["bytes"] = WeightBytes(weight, planned.format);
    entry["shape"] = weight.shape;
    tensors.push_back(std::move(entry));
  }
  return tensors;
}

OrderedJson AllTensors(const Profile& profile, const Plan& plan) {
  const Structure& structure = profile.structure;
  if (structure.is_gguf()) return GgufTensors(structure, plan);
  OrderedJson tensors = OrderedJson::array();
  for (size_t w = 0; w < plan.weights.size(); ++w) {
    const Weight& weight = structure.weights[w];
    const WeightPlan& planned = plan.weights[w];
    const bool has_array = profile.omits_block_scales && planned.format.block_size > 0;
    OrderedJson entry =
        TensorEntry(weight.name, "weight", ReadersOf(structure, weight), planned.format,
                    weight.stored_elements(), has_array ? std::vector<float>{} : planned.scales,
                    weight.axis, Why(planned));
    if (has_array) {
      entry["axis"] = weight.axis;
      entry["scale_array"] = ScaleKey(weight);
    }
    entry["shape"] = weight.shape;
    if (planned.stored_unsigned) {
      entry["signed"] = false;
      entry["zero_point"] = std::vector(planned.scales.size(), planned.zero_point());
    }
    if (planned.format.block_size > 0) {
      entry["block_size"] = planned.format.block_size;
      entry["block_axis"] = weight.block_axis();
    }
    if (!planned.is_float()) entry["rounding"] = NameOf(planned.method);
    if (planned.storage_only) entry["storage_only"] = true;
    if (planned.unfused) entry["unfused"] = true;
    tensors.push_back(std::move(entry));
  }
  std::map<std::string, Names> readers;
  for (const Layer& layer : structure.layers) {
    readers[layer.input].push_back(layer.name);
    if (layer.bias.empty()) continue;
    const std::vector<float> scales = BiasScales(layer, plan);
    const BiasPlan& bias = plan.biases.at(layer.bias);
    tensors.push_back(TensorEntry(layer.bias, "bias", {layer.name}, bias.format(),
                                  structure.weights[layer.weight].channels(), scales, 0,
                                  scales.empty()       ? "added in float"
                                  : bias.own_scale > 0 ? "the target gives it a scale of its own"
                                                       : "the input's scale times the weights'"));
  }
  for (const Activation& activation : structure.activations) {
    if (!activation.is_float) continue;
    const GridPlan* grid = activation.grid == kNone ? nullptr : &plan.grids[activation.grid];
    const bool quantized = grid && !grid->is_float();
    const bool first = grid && structure.grids[activation.grid].tensors[0] == activation.name;
    OrderedJson entry =
        TensorEntry(activation.name, "activation", readers[activation.name],
                    grid ? grid->format : NumberFormat{}, activation.elements,
                    quantized ? std::vector{grid->quantizer.scale} : std::vector<float>{}, 0,
                    first ? Why(*grid) : activation.why);
    if (quantized) {
      entry["signed"] = grid->quantizer.integers.is_signed;
      entry["zero_point"] = {grid->quantizer.zero_point};
    }
    tensors.push_back(std::move(entry));
  }
  return tensors;
}

OrderedJson Layers(const Structure& structure, const Plan& plan) {
  OrderedJson layers = OrderedJson::array();
  for (size_t l = 0; const Layer& layer : structure.layers) {
    const Weight& weight = structure.weights[layer.weight];
    OrderedJson entry = {{"name", layer.name},
                         {"op", layer.op},
                         {"weight", weight.name},
                         {"bias", layer.bias.empty() ? OrderedJson() : OrderedJson(layer.bias)},
                         {"input", layer.input},
                         {"output", layer.output},
                         {"macs", layer.macs}};
    if (!plan.kernels.empty()) {
      entry["kernel"] = plan.kernels[l].op;
      entry["integer_kernel"] = plan.kernels[l].is_integer;
    }
    layers.push_back(std::move(entry));
    ++l;
  }
  return layers;
}

OrderedJson FloatOperators(const Structure& structure) {
  OrderedJson operators = OrderedJson::array();
  for (const Step& step : structure.steps) {
    if (step.why_float.empty()) continue;
    operators.push_back({{"name", step.nodes[0]}, {"op", step.ops[0]}, {"reason", step.why_float}});
  }
  return operators;
}

OrderedJson ConverterEntries(const Structure& structure, const Plan& plan) {
  OrderedJson converters = OrderedJson::array();
  for (const ConverterPlan& converter : plan.converters) {
    converters.push_back(
        {{"layer", structure.layers[converter.layer].name},
         {"bits", converter.bits},
         {"conversions", converter.conversions},
         {"tiles", {converter.row_tiles, converter.scales.size() / converter.row_tiles}},
         {"scale", converter.scales}});
  }
  return converters;
}

OrderedJson Rules(const Structure& structure, const Plan& plan) {
  OrderedJson rules = OrderedJson::array();
  for (const auto& [rule, layer, elasticity] : BindingRules(structure, plan)) {
    rules.push_back({{"rule", rule}, {"layer", layer}, {"elasticity", elasticity}});
  }
  if (plan.pairing_cost > 0)
    rules.push_back({{"rule", "pairing"}, {"objective_change", -plan.pairing_cost}});
  return rules;
}

OrderedJson SlopeEntry(const Slope& slope, bool is_whole) {
  return {{"limit", is_whole ? Whole(slope.limit) : OrderedJson(slope.limit)},
          {"objective_change", slope.objective_change},
          {"slope", slope.rate()}};
}

OrderedJson Sensitivities(const Structure& structure, const Plan& plan) {
  OrderedJson limits = OrderedJson::object();
  OrderedJson slopes = OrderedJson::object();
  OrderedJson next_steps = OrderedJson::object();
  for (const Price& price : plan.prices) {
    limits[price.name] = price.elasticity;
    if (price.slope) slopes[price.name] = SlopeEntry(*price.slope, price.is_whole());
    if (!price.next) continue;
    OrderedJson changes = OrderedJson::array();
    for (const NextStep::Change& change : price.next->changes) {
      changes.push_back({{"tensor", change.tensor},
                         {"from_bits", change.from_bits},
                         {"to_bits", change.to_bits},
                         {"error_change", change.error_change}});
      if (change.to_type.empty()) continue;
      changes.back()["from_format"] = change.from_type;
      changes.back()["to_format"] = change.to_type;
    }
    next_steps[price.name] = {
        {"limit", price.is_whole() ? Whole(price.next->limit) : OrderedJson(price.next->limit)},
        {"objective_change", price.next->objective_change},
        {"changes", changes}};
  }
  std::map<std::string, double> shares;  // Sorted, since an ordered object inserts in linear time.
  for (const auto& [id, format] : plan.allocation()) {
    if (structure.is_gguf() && !id.is_weight()) continue;
    shares[structure.NameOf(id)] = plan[id].error > 0 ? plan[id].error / plan.error() : 0;
  }
  for (const ConverterPlan& converter : plan.converters) {
    limits["max_adc_bits"] = plan.adc_elasticity;
    shares[structure.layers[converter.layer].name + "/adc"] =
        converter.error > 0 ? converter.error / plan.error() : 0;
  }
  if (plan.adc_slope) slopes["max_adc_bits"] = SlopeEntry(*plan.adc_slope, false);
  return {{"limits", limits},
          {"slopes", slopes},
          {"rules", Rules(structure, plan)},
          {"next_steps", next_steps},
          {"tensors", OrderedJson::object_t(shares.begin(), shares.end())}};
}

// For a point of a sweep.
OrderedJson WidthsByName(const Structure& structure, const Plan& plan) {
  std::map<std::string, int> bits;
  std::map<std::string, std::string> types;
  for (const auto& [id, format] : plan.allocation()) {
    if (structure.is_gguf() && !id.is_weight()) continue;
    bits[structure.NameOf(id)] = format.bits;
    if (structure.is_gguf()) types[structure.NameOf(id)] = TypeName(format);
  }
  OrderedJson json = {{"bits", OrderedJson::object_t(bits.begin(), bits.end())}};
  if (!types.empty()) json["formats"] = OrderedJson::object_t(types.begin(), types.end());
  return json;
}

OrderedJson Heading(const Profile& profile, const Plan& plan) {
  OrderedJson json = {{"format", PlanFormatOf(profile)},
                      {"status", plan.feasible() ? "ok" : "infeasible"},
                      {"target", plan.target},
                      {"model_hash", profile.key.model_hash}};
  if (plan.feasible()) json["metric"] = NameOf(profile.key.metric);
  for (const auto& [limit, asked, nearest, nearest_share] : plan.conflicts) {
    const auto number = [](double value) {
      return value == std::floor(value) ? Whole(value) : OrderedJson(value);
    };
    json["conflicts"].push_back(
        {{"limit", limit}, {"asked", number(asked)}, {"nearest", number(nearest)}});
    if (nearest_share > 0)
      json["conflicts"].back()["nearest_percent"] = std::round(1e5 * nearest_share) / 1e3;
  }
  return json;
}

}  // namespace

std::string PlanJson(const Profile& profile, const Plan& plan) {
  OrderedJson json = Heading(profile, plan);
  if (plan.feasible()) {
    json["minimize"] = plan.objective;
    json["limits"] = OrderedJson::object();
    for (const Price& price : plan.prices)
      json["limits"][price.name] = price.is_whole() ? Whole(price.limit) : OrderedJson(price.limit);
    json["totals"] = AllTotals(profile.structure, plan.totals);
    json["totals_at_8_bits"] = AllTotals(profile.structure, plan.totals_at_8_bits);
    json["totals_in_float"] = AllTotals(profile.structure, plan.totals_in_float);
    json["accuracy"] = {{"predicted", Predicted(profile, plan)}, {"measured", Measured(plan)}};
    json["optimality_gap"] = plan.gap;
    json["measurement"] = plan.cached ? "cached" : "fresh";
    if (plan.timed) {
      json["latency_ms"] = {{"float", 1e3 * plan.measured->float_seconds},
                            {"quantized", 1e3 * plan.measured->seconds}};
    }
    json["violations"] = OrderedJson::array();
    for (const auto& [layer, rule, value] : plan.violations) {
      json["violations"].push_back({{"layer", layer}, {"rule", rule}, {"value", value}});
    }
    if (!profile.structure.is_gguf()) {
      json["onnx"] = Style(plan.onnx);
      AddDeployment(profile.structure, plan, json);
      json["layers"] = Layers(profile.structure, plan);
      json["float_operators"] = FloatOperators(profile.structure);
    }
    json["tensors"] = AllTensors(profile, plan);
    if (!plan.converters.empty()) {
      json["limits"]["max_adc_bits"] = plan.adc_limit;
      json["totals"]["adc_bits"] = plan.MeanAdcBits();
      json["converters"] = ConverterEntries(profile.structure, plan);
    }
    json["sensitivities"] = Sensitivities(profile.structure, plan);
    if (plan.score) json["limits"][kMinScore] = plan.score->limit;
  }
  if (plan.score) json["accuracy"]["score"] = ScoreEntry(plan);
  json["notes"] = plan.notes;
  json["warnings"] = plan.warnings;
  return JsonText(json);
}

std::string TensorsJson(const Profile& profile, const Plan& plan) {
  OrderedJson json = Heading(profile, plan);
  json["onnx"] = Style(plan.onnx);
  json["tensors"] = AllTensors(profile, plan);
  json["converters"] = ConverterEntries(profile.structure, plan);
  return JsonText(json, -1);
}

std::string FrontierJson(const Profile& profile, const std::vector<Plan>& plans, Resource size) {
  OrderedJson json = Heading(profile, plans[0]);
  json["format"] = kPlanFormat;  // A sweep lists no scales.
  json["over"] = size;
  if (plans[0].feasible())
    json["totals_in_float"] = AllTotals(profile.structure, plans[0].totals_in_float);
  json["points"] = OrderedJson::array();
  for (const Plan& plan : plans) {
    if (!plan.feasible()) continue;
    json["points"].push_back({{"totals", AllTotals(profile.structure, plan.totals)},
                              {"predicted", Predicted(profile, plan)},
                              {"optimality_gap", plan.gap}});
    json["points"].back().update(WidthsByName(profile.structure, plan));
  }
  json["notes"] = plans[0].notes;
  json["warnings"] = plans[0].warnings;
  return JsonText(json);
}

std::string FrontierCsv(const Profile& profile, const std::vector<Plan>& plans) {
  std::string text;
  for (const Plan& plan : plans) {
    if (!plan.feasible()) continue;
    OrderedJson row = Totals(plan.totals);
    row.update(Predicted(profile, plan));
    row.update(FileTotals(profile.structure, plan.totals));
    Names keys, values;
    for (const auto& [key, value] : row.items()) {
      keys.push_back(key);
      values.push_back(value.dump());
    }
    text += (text.empty() ? Join(keys, ",") + "\n" : "") + Join(values, ",") + "\n";
  }
  return text;
}

}  // namespace quantplan
