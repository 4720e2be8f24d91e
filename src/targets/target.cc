#include "src/targets/target.h"

#include <algorithm>
#include <array>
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
                                               {Target::Storage::kBySign, "by_sign"},
                                               {Target::Storage::kOnlyUnsigned, "only_unsigned"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Target::Runtime, {{Target::Runtime::kNone, ""},
                                               {Target::Runtime::kOnnxRuntime, "onnxruntime"},
                                               {Target::Runtime::kOpenVino, "openvino"},
                                               {Target::Runtime::kTensorRt, "tensorrt"},
                                               {Target::Runtime::kQnn, "qnn"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Target::Rates, call, mac, tap, input, output,
                                                weight)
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
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Target::Vela, accelerator_config, config,
                                                system_config, memory_mode, optimise)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(
    Target, name, description, checked_against, unconfirmed, file_format, tflite_runtime,
    integer_io, weights, activations, allows_float, operators, per_channel, allows_blocks,
    narrow_range_from_bits, unsigned_weights, power_of_two_weights, rounding, activation_storage,
    symmetric_from_bits, power_of_two_activations, activation_rounding, least_scale,
    products_write_integers, shares_grid, fixed_outputs, bias, bias_bits, wide_bias_bits,
    integer_kernels_up_to_bits, accumulator_bits, wide_accumulator_bits, most_weight_sum,
    least_multiplier, most_multiplier, most_elements, stores_implied_constants, channel_bytes,
    alignment, padding, writes_packed_weights, tiles, runtime, processor, kernel_times,
    reduced_range, vela, caveat, changes_width, takes_zero_points)

namespace {

using Json = nlohmann::json;

constexpr int kTargetFormat = 1;
constexpr size_t kLargestFile = 1 << 20;
constexpr int kDeepestTarget = 8;
constexpr std::array kKernelNames = {
    "conv", "pointwise", "unaligned_conv", "depthwise", "unaligned_depthwise", "dense", "add",
    "map",  "pool",      "copy",           "convert",   "convert_image"};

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

// The kind of this machine, in the words of kernel_times.json.
std::string ThisProcessor() {
  if (__builtin_cpu_supports("avx512vnni") || __builtin_cpu_supports("avxvnni")) return "vnni";
  return __builtin_cpu_supports("avx512bw") ? "avx512" : "avx2";
}

// Gives a target the built-in times of its runtime, under those that it has of its own.
void AddKernelTimes(Json& target) {
  static const Json kTimes = Json::parse(kBuiltInKernelTimes, nullptr, true, true);
  Json times = kTimes["runtimes"].value(target.value("runtime", ""), Json());
  if (times.is_null()) return;
  if (target.value("processor", "").empty()) target["processor"] = ThisProcessor();
  const Json shares = kTimes["processors"].value(target.value("processor", ""), Json());
  RequireKey(!shares.is_null(), "processor", "avx2, avx512 or vnni");
  for (Json& forms : times) {
    for (const auto& [form, rates] : forms.items())
      rates["mac"] = rates.value("mac", 0.0) * shares[form].get<double>();
  }
  times.merge_patch(target.value("kernel_times", Json::object()));
  target["kernel_times"] = times;
}

void ValidateTimes(const Target& t) {
  RequireKey(!t.has_runtime() || t.deploys_onnx(), "runtime",
             "empty for a target whose ONNX file is only a simulation");
  for (const auto& [kernel, forms] : t.kernel_times) {
    for (const auto& [form, r] : forms) {
      const std::string key = std::format("kernel_times.{}.{}", kernel, form);
      RequireKey(std::ranges::count(kKernelNames, kernel) > 0, key,
                 "for one of " + Join(kKernelNames));
      RequireKey(form == "float" || form == "signed" || form == "unsigned", key,
                 "float, signed or unsigned");
      const auto [least, most] = std::minmax({r.call, r.mac, r.tap, r.input, r.output, r.weight});
      RequireKey(least >= 0 && most <= 1e9, key, "nanoseconds from 0 to 1e9");
    }
  }
}

void ValidateVela(const Target::Vela& vela) {
  const auto is_name = [](const std::string& text) {
    return !text.empty() && std::ranges::all_of(text, [](unsigned char c) {
      return std::isalnum(c) || c == '_' || c == '-' || c == '.';
    });
  };
  RequireKey(is_name(vela.accelerator_config) && vela.accelerator_config.starts_with("ethos-u"),
             "vela.accelerator_config", "a name such as ethos-u55-128");
  RequireKey(vela.config.ends_with(".ini") && vela.config.find('\0') == std::string::npos,
             "vela.config", "the path of an .ini file");
  RequireKey(is_name(vela.system_config), "vela.system_config", "a name from that file");
  RequireKey(is_name(vela.memory_mode), "vela.memory_mode", "a name from that file");
  RequireKey(vela.optimise == "Size" || vela.optimise == "Performance", "vela.optimise",
             "Size or Performance");
}

// These rules name ONNX's operators, and know no way in and out of float.
void ValidateOperatorLists(const Target& t) {
  const bool is_onnx = t.file_format == "onnx";
  RequireKey(t.changes_width.empty() || (is_onnx && !t.allows_float), "changes_width",
             "empty unless 'file_format' is onnx and 'allows_float' is false");
  RequireKey(t.takes_zero_points.empty() || is_onnx, "takes_zero_points",
             "empty unless 'file_format' is onnx");
}

void Validate(Target& t) {
  RequireKey(!t.name.empty(), "name", "given");
  RequireKey(t.file_format == "onnx" || t.file_format == "tflite" || t.file_format == "gguf",
             "file_format", "onnx, tflite or gguf");
  if (t.file_format == "gguf") {
    RequireKey(t.tiles.rows == 0, "tiles.rows", "0 for a GGUF file");
    RequireKey(t.most_multiplier == 0, "most_multiplier", "0 for a GGUF file");
  }
  RequireKey(
      t.tflite_runtime == "litert" || t.tflite_runtime == "micro" || t.tflite_runtime == "ethos-u",
      "tflite_runtime", "litert, micro or ethos-u");
  ValidateTimes(t);
  ValidateVela(t.vela);
  ValidateOperatorLists(t);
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

// The ONNX targets without their runtime. Only ONNX's own types then hold weights at their width.
Target FirstRevision(Target target) {
  if (!target.is_onnx_runtime()) return target;
  target.runtime = Target::Runtime::kNone;
  target.processor.clear();
  target.kernel_times.clear();
  target.weights = {{4, 8, 16}, {4, 8}};
  return target;
}

// Profiles that only name tidl, and files that extend it, were made before it had this rule.
Target WithoutLaterTidlRule(Target target) {
  if (target.name == "tidl") target.changes_width.clear();
  return target;
}

Target Resolve(Json given, const std::vector<Target>& known) {
  if (!given.is_object()) throw InputError("it must be one JSON object");
  if (const Json format = given.value("format", Json(kTargetFormat)); format != kTargetFormat) {
    throw InputError("it has format {}, and this release reads {}", format.dump(), kTargetFormat);
  }
  Json whole = Json::object();
  if (given.contains("extends")) {
    RequireKey(given["extends"].is_string(), "extends", "the name of a built-in target");
    // A file that says nothing of a runtime describes a chip, which must not be planned by a CPU's
    // times.
    const Target base = WithoutLaterTidlRule(Find(known, given["extends"]));
    const bool has_runtime = given.value("runtime", Json("")) != Json("");
    whole = has_runtime || given.contains("processor") || given.contains("kernel_times")
                ? base
                : FirstRevision(base);
    whole["name"] = "custom";
    whole.erase("checked_against");
    whole.erase("caveat");
    whole.erase("kernel_times");  // They follow from the runtime and the processor.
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
  AddKernelTimes(whole);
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

Target FindFirstRevision(const std::string& name) {
  return WithoutNarrowNpuWeights(FirstRevision(WithoutLaterTidlRule(FindTarget(name))));
}

Target WithoutNarrowNpuWeights(Target target) {
  if (!target.has_npu()) return target;
  target.weights = {{8}, {8}};
  target.operators = FindTarget("tflite-micro").operators;
  return target;
}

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
  // This text is in the key of a cached measurement, which a key that says nothing must not change.
  if (target.caveat.empty()) json.erase("caveat");
  if (target.changes_width.empty()) json.erase("changes_width");
  if (target.takes_zero_points.empty()) json.erase("takes_zero_points");
  return JsonText(json);
}

}  // namespace quantplan
