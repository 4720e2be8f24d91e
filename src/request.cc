#include "src/request.h"

#include <algorithm>

#include <charconv>
#include <cmath>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/score_command.h"
#include "src/base/text.h"
#include "src/measure/analyzed_model.h"
#include "src/report/summary.h"

namespace quantplan {
namespace {

using Units = std::map<std::string, double>;

std::string Lower(std::string_view text) { return LowerCase(Trim(text)); }

// A number and its unit, which must be among `units`, in any case.
double ParseNumber(std::string_view text, const Units& units, double least, double most,
                   std::string_view expected) {
  text = Trim(text);
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const auto unit = units.find(Lower({end, text.end()}));
  if (error != std::errc() || unit == units.end() ||
      !(value >= least && value * unit->second <= most)) {
    throw InputError("expected {}", expected);
  }
  return value * unit->second;
}

// Where thousands are marked by points, 12.000 is twelve thousand.
void RejectThousandsMark(std::string_view number, double value) {
  if (!number.ends_with(".000") || value < 1 || value >= 1000) return;
  throw InputError("it may be {0} or {0}000: write it without the point", value);
}

int64_t ParseWhole(std::string_view text, int64_t least, int64_t most) {
  const std::string expected = std::format("a whole number from {} to {}", least, most);
  const double value =
      ParseNumber(text, {{"", 1}}, static_cast<double>(least), static_cast<double>(most), expected);
  if (value != std::floor(value)) throw InputError("expected {}", expected);
  RejectThousandsMark(Trim(text), value);
  return static_cast<int64_t>(value);
}

// A bare number could be milliseconds or a percentage, so it is refused.
void SetLatency(std::string_view text, Request& request) {
  const Units units = {{"%", 1},    {"ns", 1},   {"us", 1e3}, {"µs", 1e3},
                       {"μs", 1e3}, {"ms", 1e6}, {"s", 1e9}};
  request.goal.sizes[kLatency] = {
      ParseNumber(text, units, 1e-9, 1e15, "a time with its unit, such as 2ms, 500us or 70%"),
      Trim(text).ends_with('%')};
}

void SetSize(const Size& size, std::string_view text, Request& request) {
  if (size.name == kLatency) return SetLatency(text, request);
  Units units = {{"", 1}, {"%", 1}, {"k", 1e3}, {"m", 1e6}, {"g", 1e9}};
  const bool in_bytes = size.unit == "bytes";
  if (in_bytes) {
    units.insert({{"b", 1},
                  {"bytes", 1},
                  {"kb", 1e3},
                  {"mb", 1e6},
                  {"gb", 1e9},
                  {"kib", 1 << 10},
                  {"mib", 1 << 20},
                  {"gib", 1 << 30}});
  }
  const char* expected =
      in_bytes ? "a size such as 40KiB, 1.5MB, 38680 or 50%" : "a count such as 400M, 4e8 or 50%";
  const SizeLimit amount{ParseNumber(text, units, 0, 1e18, expected), Trim(text).ends_with('%')};
  const std::string_view typed = Trim(text);
  const std::string_view number = typed.substr(0, typed.find_first_not_of("0123456789."));
  const std::string unit = Lower(typed.substr(number.size()));
  if (unit.empty() || unit == "b" || unit == "bytes") {
    // 0.5 is meant as a half, and 38.680 as thousands.
    if (amount.value != std::floor(amount.value))
      throw InputError("a number without a unit such as k must be whole; expected {}", expected);
    RejectThousandsMark(number, amount.value);
  }
  request.goal.sizes[size.name] = amount;
}

std::vector<int> ParseWidths(std::string_view text, bool takes_float = false) {
  std::set<int> widths;
  for (const auto item : text | std::views::split(',')) {
    const std::string width = Lower({item.begin(), item.end()});
    widths.insert(takes_float && width == "float" ? kFloatBits
                                                  : static_cast<int>(ParseWhole(width, 2, 16)));
  }
  if (widths.empty()) throw InputError("expected widths such as 4,8");
  return {widths.begin(), widths.end()};
}

void SetAgreement(std::string_view text, Request& request) {
  // Up to 1, it would be a fraction typed for a percentage.
  request.goal.accuracy[Criterion::kAgreement] =
      ParseNumber(text, {{"", 1}, {"%", 1}}, 1.001, 100, "a percentage above 1, such as 99 or 99%");
}

void SetMetric(std::string_view text, Request& request) {
  const std::map<std::string, std::optional<Metric>> metrics = {
      {"auto", std::nullopt}, {"kl", Metric::kKl}, {"sqnr", Metric::kSqnr}};
  if (!metrics.contains(Lower(text))) throw InputError("expected auto, kl or sqnr");
  request.metric = metrics.at(Lower(text));
}

void SetShape(std::string_view text, Request& request) {
  const size_t equals = text.rfind('=');
  const std::string input(equals == std::string_view::npos ? "" : Trim(text.substr(0, equals)));
  std::string sizes = Lower(text.substr(equals + 1));
  std::erase_if(sizes,
                [](char c) { return std::string_view("[]()").find(c) != std::string_view::npos; });
  std::ranges::replace(sizes, 'x', ',');
  Shape shape;
  double elements = 1;
  for (const auto size : sizes | std::views::split(',')) {
    elements *= static_cast<double>(
        shape.emplace_back(ParseWhole({size.begin(), size.end()}, 1, kMostInputElements)));
  }
  if (shape.empty()) throw InputError("expected sizes such as 1x3x640x640");
  if (elements > kMostInputElements)
    throw InputError("an input has at most {} elements", kMostInputElements);
  request.shapes[input] = shape;
}

void SetIo(std::string_view text, Request& request) {
  if (Lower(text) != "float" && Lower(text) != "integer")
    throw InputError("expected float or integer");
  request.integer_io = Lower(text) == "integer";
}

void SetScore(std::string_view text, Request& request) {
  // After a semicolon, the path would be a command of its own.
  const std::string command(Trim(text.substr(0, text.find_last_not_of("; \t\r\n") + 1)));
  if (command.empty()) throw InputError("expected a command, such as 'python evaluate.py'");
  request.score = std::bind_front(RunScoreCommand, command);
}

using V = std::string_view;

// All but the limits on size.
const Option kOptions[] = {
    {"target", "NAME",
     "The chip or runtime: `quantplan targets` lists them. By default onnx, tflite or gguf, as the "
     "model is",
     [](V v, Request& r) { r.target = FindTarget(Lower(v)).name; }},

    {kMaxBitsPerWeight, "BITS", "The written model's size, as 8 x its bytes / its weights",
     [](V v, Request& r) {
       r.goal.max_bits_per_weight = ParseNumber(v, {{"", 1}}, 0, 1e6, "a number such as 4.5");
     }},
    {"max_adc_bits", "BITS", "On an analog target, the converters' mean width; 8 by default",
     [](V v, Request& r) {
       r.goal.max_adc_bits = ParseNumber(v, {{"", 1}}, 1, 16, "a width from 1 to 16, such as 6.5");
     }},
    {"max_kl", "X", "KL divergence from the float model, in nats",
     [](V v, Request& r) {
       r.goal.accuracy[Criterion::kKl] = ParseNumber(v, {{"", 1}}, 0, 1e3, "a number such as 0.01");
     }},
    {"min_sqnr", "DB", "Signal over noise of every float output",
     [](V v, Request& r) {
       r.goal.accuracy[Criterion::kSqnr] =
           ParseNumber(v, {{"", 1}, {"db", 1}}, -100, 300, "decibels, such as 25");
     }},
    {"min_agreement", "PERCENT",
     "Samples that keep the float model's top class, or boxes that are found again", SetAgreement},
    {"max_drop", "POINTS", "Loss of top-1 accuracy; needs --eval and --labels",
     [](V v, Request& r) {
       r.goal.accuracy[Criterion::kDrop] =
           ParseNumber(v, {{"", 1}, {"%", 1}}, 0, 100, "percentage points, such as 0.5");
     }},
    {kMinScore, "X", "The least that --score may give; higher is better",
     [](V v, Request& r) {
       r.goal.min_score =
           ParseNumber(v, {{"", 1}, {"%", 1}}, -1e300, 1e300, "a number such as 0.75");
     }},
    {"score", "COMMAND",
     "Your own metric: it gets a model's path as its last argument, and prints a number last",
     SetScore},
    {"outputs", "GLOB", "The outputs that the error counts, by default all; repeats",
     [](V v, Request& r) { r.outputs.emplace_back(Trim(v)); }},
    {"minimize", "WHAT",
     "error, weights, flash, ram, traffic, bops, size or latency; under an accuracy limit by "
     "default flash, or size for a GGUF model, and else error",
     [](V v, Request& r) { r.goal.minimize = Lower(v) == "error" ? kError : FindSize(v).name; }},
    {"weight_bits", "LIST", "Widths to choose from, such as 2,4,8",
     [](V v, Request& r) { r.goal.weight_bits = ParseWidths(v); }},
    {"activation_bits", "LIST",
     "Widths to choose from, such as 8,16; float quantizes the weights alone",
     [](V v, Request& r) { r.goal.activation_bits = ParseWidths(v, true); }},
    {"block_size", "N", "Give each run of N inputs of a channel its own scale",
     [](V v, Request& r) { r.block_size = ParseWhole(v, 2, 1 << 20); }},
    {"io", "TYPE", "The written model's inputs and outputs: float or integer", SetIo},
    {"opset", "N",
     "Of the written ONNX model, from 13, for an older runtime; by default the source's, if the "
     "plan allows",
     [](V v, Request& r) { r.goal.opset = ParseWhole(v, kOldestWrittenOpset, kNewestOpset); }},
    {"shape", "[INPUT=]SIZES",
     "The input shape that sizes are counted for, such as 1x3x640x640; by default the largest "
     "sample's",
     SetShape},
    {"context", "N", "For a GGUF model: the tokens in each window of text",
     [](V v, Request& r) {
       r.context = static_cast<int>(ParseWhole(v, kLeastContext, kMostContext));
     }},
    {"resize", "SIZE",
     "For images: 256 scales the shorter side, 240x320 stretches, and 256,crop=224 also crops",
     [](V v, Request& r) { SetResize(r.data, v); }},
    {"mean", "LIST", "For images: subtracted from each channel, such as 0.485,0.456,0.406",
     [](V v, Request& r) { SetMean(r.data, v); }},
    {"std", "LIST", "For images: what each channel is then divided by",
     [](V v, Request& r) { SetDeviation(r.data, v); }},
    {"channel_order", "ORDER", "For images: rgb (the default) or bgr",
     [](V v, Request& r) { SetChannelOrder(r.data, v); }},
    {"sample_rate", "HZ", "For WAV files: the rate that the model takes, which each must have",
     [](V v, Request& r) {
       r.data.sample_rate =
           std::lround(ParseNumber(v, {{"", 1}, {"hz", 1}, {"k", 1e3}, {"khz", 1e3}}, 1, 1e7,
                                   "a rate such as 16000 or 44.1kHz"));
     }},
    {"pin", "GLOB=BITS",
     "Fix the width or the GGUF type of layers or tensors, or keep them float; repeats, and the "
     "last match wins",
     [](V v, Request& r) { r.goal.pins.push_back(ParsePin(std::string(v))); }},
    {"metric", "NAME", "What plans are ranked by: auto, kl or sqnr", SetMetric},
    {"effort", "LEVEL", "fast or normal",
     [](V v, Request& r) { r.effort = FindEffort(Lower(v)).name; }},
    {"threads", "N", "By default, one a core",
     [](V v, Request& r) { r.threads = static_cast<int>(ParseWhole(v, 1, 256)); }},
    {"seed", "N", "Of the samples' order and the probes; 0 by default",
     [](V v, Request& r) { r.seed = ParseWhole(v, 0, UINT32_MAX); }},
};

// A profile keeps the times of the machine that measured it, and may be used on another.
std::string RulesOf(const MeasurementKey& key) {
  Target target = TargetOf(key);
  target.processor.clear();
  target.kernel_times.clear();
  // A target file inherits these words, which a later release may put differently.
  target.description.clear();
  target.unconfirmed.clear();
  // A target file that extends the Ethos-U's has gained widths since such a profile was made.
  if (target.has_npu() && key.tflite_rules == MeasurementKey::kFirstTfliteRules)
    target = WithoutNarrowNpuWeights(target);
  return WriteTarget(target);
}

// The options in a key, as they are named in a message, and their values. Its widths are not among
// them, since a request may choose from fewer.
std::vector<std::pair<std::string, std::string>> FlagsOf(const MeasurementKey& key) {
  return {{"--target", key.target},
          {"--block-size", key.block_size > 0 ? std::to_string(key.block_size) : ""},
          {"--io", key.integer_io ? "integer" : "float"},
          {"--shape", key.shapes},
          {"--outputs", Join(key.outputs)},
          {"--context", std::to_string(key.context)},
          {"these flags for images:", key.data_options},
          {"--effort", key.effort},
          {"--seed", std::to_string(key.seed)},
          {"--metric", NameOf(key.metric)},
          {"these pins of a sign:", Join(key.sign_pins)}};
}

}  // namespace

std::span<const Option> Options() {
  static const auto kAll = [] {
    std::vector<Option> all = {kOptions[0]};
    for (const Size& size : AllSizes()) {
      const char* value = size.unit == "bytes" ? "SIZE" : size.name == kLatency ? "TIME" : "N";
      all.push_back({LimitName(size.name), value, size.help, std::bind_front(SetSize, size)});
    }
    all.insert(all.end(), std::begin(kOptions) + 1, std::end(kOptions));
    return all;
  }();
  return kAll;
}

Target TargetOf(const Request& request, const std::string& by_default) {
  if (!request.target_file.given()) return FindTarget(request.target.value_or(by_default));
  const std::string text = ReadFile(request.target_file.path);
  try {
    return ReadTarget(text);
  } catch (const InputError& error) {
    throw InputError("the target {}: {}", request.target_file.label, error.what());
  }
}

MeasurementKey KeyOf(const Request& request, MeasurementKey key) {
  if (request.target_file.given() || request.target.value_or(key.target) != key.target) {
    const Target target = TargetOf(request, "");
    key.target = target.name;
    key.target_file = WriteTarget(target);
  }
  key.metric = request.metric.value_or(key.metric);
  key.effort = request.effort.value_or(key.effort);
  key.seed = request.seed.value_or(key.seed);
  key.block_size = request.block_size.value_or(key.block_size);
  key.context = request.context.value_or(key.context);
  key.integer_io = request.integer_io.value_or(key.integer_io);
  if (!request.goal.weight_bits.empty()) key.weight_bits = request.goal.weight_bits;
  if (!request.goal.activation_bits.empty()) key.activation_bits = request.goal.activation_bits;
  if (!request.outputs.empty()) key.outputs = request.outputs;
  if (request.data.given()) key.data_options = Describe(request.data);
  Names shapes;
  for (const auto& [input, shape] : request.shapes)
    shapes.push_back((input.empty() ? "" : input + "=") + Join(shape, "x"));
  if (!shapes.empty()) key.shapes = Join(shapes, " ");
  // A pin of a sign changes what is measured. Other pins change only what is chosen.
  key.sign_pins.clear();
  for (const Pin& pin : request.goal.pins) {
    if (pin.sign != Pin::Sign::kByRule) key.sign_pins.push_back(pin.text);
  }
  return key;
}

void RequireMeasuredAs(const Request& request, const MeasurementKey& measured) {
  if (TargetOf(measured).file_format == "gguf") {
    RequireFitsGguf(request);
  } else {
    RequireNothingOfGguf(request);
  }
  const MeasurementKey asked = KeyOf(request, measured);
  auto wanted = FlagsOf(asked);
  // Two targets can have one name and different rules.
  if (RulesOf(asked) != RulesOf(measured)) wanted[0].second.clear();
  for (size_t i = 0; const auto& [flag, value] : FlagsOf(measured)) {
    if (value == wanted[i++].second) continue;
    throw InputError("the profile was measured with {} {}: plan from the model to change that",
                     flag, value.empty() ? "none" : value);
  }
}

void SetOption(const std::string& name, std::string_view value, Request& request) {
  const auto option = std::ranges::find(Options(), name, &Option::name);
  if (option == Options().end()) {
    throw InputError("there is no option '{}': choose from {}", name,
                     Join(Options() | std::views::transform(&Option::name)));
  }
  try {
    option->set(value, request);
  } catch (const InputError& error) {
    throw InputError("{} '{}': {}", FlagOf(name), value, error.what());
  }
}

}  // namespace quantplan
