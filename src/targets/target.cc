#include "src/targets/target.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "src/base/errors.h"
#include "src/base/json_text.h"
#include "src/base/text.h"
#include "src/targets/built_in.h"

namespace quantplan {

NLOHMANN_JSON_SERIALIZE_ENUM(Rounding, {{Rounding::kHalfToEven, "half_to_even"},
                                        {Rounding::kHalfAwayFromZero, "half_away_from_zero"},
                                        {Rounding::kHalfUp, "half_up"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Target::Storage, {{Target::Storage::kUnsigned, "unsigned"},
                                               {Target::Storage::kSigned, "signed"},
                                               {Target::Storage::kBySign, "by_sign"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Target::Bias, {{Target::Bias::kAccumulator, "accumulator"},
                                            {Target::Bias::kOwnScale, "own_scale"},
                                            {Target::Bias::kFloat, "float"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Target::Widths, bits, default_bits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Target::Operator, weight_bits, input_bits,
                                                per_channel_from_bits, wide_input_needs_weight_bits,
                                                wide_output_needs_weight_bits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Target::FixedGrid, bits, scale, zero_point)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Target::Padding, input_channels, output_channels,
                                                one_row, activation_channels)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Target::Tiles, rows, columns, adc_bits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(
    Target, name, description, checked_against, unconfirmed, file_format, tflite_runtime,
    integer_io, weights, activations, allows_float, operators, per_channel, allows_blocks,
    narrow_range_from_bits, unsigned_weights, power_of_two_weights, rounding, activation_storage,
    symmetric_from_bits, power_of_two_activations, activation_rounding, least_scale,
    products_write_integers, shares_grid, fixed_outputs, bias, bias_bits, wide_bias_bits,
    integer_kernels_up_to_bits, accumulator_bits, wide_accumulator_bits, most_weight_sum,
    least_multiplier, most_multiplier, most_elements, stores_implied_constants, channel_bytes,
    alignment, padding, writes_packed_weights, tiles)

namespace {

using Json = nlohmann::json;

constexpr int kTargetFormat = 1;
constexpr size_t kLargestFile = 1 << 20;
constexpr int kDeepestTarget = 8;

void RequireKey(bool holds, std::string_view key, std::string_view expected) {
  if (!holds) throw InputError("'{}' must be {}", key, expected);
}

// Reading is lenient, so what was given is compared with what it was read as.
void RequireUnderstood(const Json& given, const Json& read, const std::string& path) {
  if (!given.is_object() || !read.is_object()) {
    if (given == read) return;
    throw InputError("'{}' cannot be {}", path, given.dump());
  }
  for (const auto& [key, value] : given.items()) {
    const std::string inner = path.empty() ? key : path + "." + key;
    if (!read.contains(key)) throw InputError("there is no key '{}'", inner);
    RequireUnderstood(value, read[key], inner);
  }
}

// Sorts the list. It may be empty only if `within` is given.
void TidyWidths(std::vector<int>& bits, std::string_view key, const std::vector<int>* within) {
  const std::set<int> sorted(bits.begin(), bits.end());
  bits.assign(sorted.begin(), sorted.end());
  if (within)
    return RequireKey(std::ranges::includes(*within, bits), key, "among " + Join(*within));
  RequireKey(!bits.empty() && bits.front() >= 2 && bits.back() <= 16, key, "widths from 2 to 16");
}

void TidyWidths(Target::Widths& widths, const std::string& key) {
  TidyWidths(widths.bits, key + ".bits", nullptr);
  TidyWidths(widths.default_bits, key + ".default_bits", &widths.bits);
  if (widths.default_bits.empty()) widths.default_bits = widths.bits;
}

void Validate(Target& t) {
  RequireKey(!t.name.empty(), "name", "given");
  RequireKey(t.file_format == "onnx" || t.file_format == "tflite", "file_format", "onnx or tflite");
  RequireKey(
      t.tflite_runtime == "litert" || t.tflite_runtime == "micro" || t.tflite_runtime == "ethos-u",
      "tflite_runtime", "litert, micro or ethos-u");
  TidyWidths(t.weights, "weights");
  TidyWidths(t.activations, "activations");
  const std::set<std::string> kinds = {"conv",  "depthwise", "transposed",
                                       "dense", "table",     "other"};
  for (auto& [kind, rules] : t.operators) {
    RequireKey(kinds.contains(kind), "operators." + kind, "one of " + Join(kinds));
    TidyWidths(rules.weight_bits, "operators." + kind + ".weight_bits", &t.weights.bits);
    TidyWidths(rules.input_bits, "operators." + kind + ".input_bits", &t.activations.bits);
  }
  for (const auto& [op, grids] : t.fixed_outputs) {
    for (const Target::FixedGrid& grid : grids) {
      RequireKey(grid.scale > 0, "fixed_outputs." + op, "of a positive scale");
    }
  }
  const auto between = [](double value, std::string_view key, double least, double most) {
    RequireKey(value >= least && value <= most, key, std::format("from {} to {}", least, most));
  };
  between(t.bias_bits, "bias_bits", 4, t.bias == Target::Bias::kOwnScale ? 32 : 64);
  if (t.wide_bias_bits != 0) between(t.wide_bias_bits, "wide_bias_bits", 4, 64);
  between(t.accumulator_bits, "accumulator_bits", 8, 64);
  if (t.wide_accumulator_bits != 0)
    between(t.wide_accumulator_bits, "wide_accumulator_bits", 8, 64);
  between(t.least_scale, "least_scale", 0, 1);
  between(t.least_multiplier, "least_multiplier", 0, 1);
  if (t.most_multiplier != 0) {
    between(t.most_multiplier, "most_multiplier", 16 * t.least_multiplier, 1e18);
  }
  between(static_cast<double>(t.most_weight_sum), "most_weight_sum", 0, 1e18);
  between(static_cast<double>(t.most_elements), "most_elements", 0, 1e18);
  between(t.channel_bytes, "channel_bytes", 0, 4096);
  between(t.alignment, "alignment", 1, 65536);
  for (const int multiple : {t.padding.input_channels, t.padding.output_channels, t.padding.one_row,
                             t.padding.activation_channels}) {
    between(multiple, "padding", 1, 65536);
  }
  if (t.tiles.rows == 0) return;
  between(t.tiles.rows, "tiles.rows", 4, 65536);
  between(t.tiles.columns, "tiles.columns", 1, 65536);
  TidyWidths(t.tiles.adc_bits, "tiles.adc_bits", nullptr);
}

const Target& Find(const std::vector<Target>& targets, const std::string& name) {
  std::vector<std::string> names;
  for (const Target& target : targets) {
    if (target.name == name) return target;
    names.push_back(target.name);
  }
  throw InputError("there is no target '{}': choose from {}", name, Join(names));
}

Target Resolve(Json given, const std::vector<Target>& known) {
  if (!given.is_object()) throw InputError("it must be one JSON object");
  if (const Json format = given.value("format", Json(kTargetFormat)); format != kTargetFormat) {
    throw InputError("it has format {}, and this release reads {}", format.dump(), kTargetFormat);
  }
  Json whole = Json::object();
  if (given.contains("extends")) {
    RequireKey(given["extends"].is_string(), "extends", "the name of a built-in target");
    whole = Find(known, given["extends"]);
    whole["name"] = "custom";
    whole.erase("checked_against");
    // Inherited defaults may be widths that the new list lacks.
    for (const char* kind : {"weights", "activations"}) {
      if (!given.contains(kind) || !given[kind].contains("bits")) continue;
      const Json& bits = given[kind]["bits"];
      std::erase_if(whole[kind]["default_bits"].get_ref<Json::array_t&>(), [&](const Json& width) {
        return std::find(bits.begin(), bits.end(), width) == bits.end();
      });
    }
  }
  given.erase("format");
  given.erase("extends");
  for (const auto& [key, value] : given.items()) {
    if (value.is_null()) throw InputError("'{}' cannot be null", key);
    try {
      whole.merge_patch({{key, value}});
      whole.get<Target>();
    } catch (const Json::exception&) {
      throw InputError("'{}' cannot be {}", key, value.dump());
    }
  }
  auto target = whole.get<Target>();
  RequireUnderstood(whole, target, "");
  Validate(target);
  return target;
}

}  // namespace

const std::vector<Target>& BuiltInTargets() {
  static const auto kTargets = [] {
    std::vector<Target> targets;
    for (const Json& file : Json::parse(kBuiltInTargets)) targets.push_back(Resolve(file, targets));
    return targets;
  }();
  return kTargets;
}

std::vector<std::string> TargetNames() {
  std::vector<std::string> names;
  for (const Target& target : BuiltInTargets()) names.push_back(target.name);
  return names;
}

const Target& FindTarget(const std::string& name) { return Find(BuiltInTargets(), name); }

Target ReadTarget(std::string_view text) try {
  if (text.size() > kLargestFile) throw InputError("it is larger than 1 MiB");
  std::vector<std::set<std::string>> keys(kDeepestTarget + 2);
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kDeepestTarget) throw InputError("it is nested too deeply");
    if (event == Json::parse_event_t::object_start) keys[depth + 1].clear();
    if (event == Json::parse_event_t::key && !keys[depth].insert(parsed).second) {
      throw InputError("the key {} is given twice", parsed.dump());
    }
    return true;
  };
  return Resolve(Json::parse(text, check, true, true), BuiltInTargets());
} catch (const Json::exception& error) {
  throw InputError("it is not JSON in UTF-8: {}", error.what());
}

std::string WriteTarget(const Target& target) {
  Json json = target;
  json["format"] = kTargetFormat;
  return JsonText(json);
}

}  // namespace quantplan
