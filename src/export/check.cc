#include "src/export/check.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "src/base/text.h"
#include "src/export/quantized_graph.h"

namespace quantplan {
namespace {

bool IsPowerOfTwo(double value) { return std::exp2(std::round(std::log2(value))) == value; }

bool Among(int bits, const std::vector<int>& legal) { return std::ranges::count(legal, bits) > 0; }

class Checker {
 public:
  Checker(const Structure& structure, const Plan& plan, const Target& target,
          const Parameters* parameters)
      : structure_(structure), plan_(plan), target_(target), parameters_(parameters) {}

  std::vector<Violation> Run() && {
    for (size_t w = 0; w < plan_.weights.size(); ++w)
      CheckWeight(structure_.weights[w], plan_.weights[w]);
    if (structure_.is_gguf()) return std::move(found_);  // Only its weights are planned.

    std::map<int, std::string> reader;
    for (const Layer& layer : structure_.layers) reader.emplace(layer.input_grid, layer.name);
    for (int g = 0; g < std::ssize(plan_.grids); ++g) {
      const std::string& tensor = structure_.grids[g].tensors[0];
      place_ = reader.contains(g) ? std::format("{} (its input {})", reader[g], tensor) : tensor;
      CheckGrid(structure_.grids[g], plan_.grids[g]);
    }
    for (const Layer& layer : structure_.layers) CheckLayer(layer);
    for (const Step& step : structure_.steps) CheckSharing(step);
    if (!target_.changes_width.empty()) CheckWidthChanges();
    if (!target_.takes_zero_points.empty()) CheckZeroPoints();
    if (structure_.deployment && !target_.allows_float) CheckKernels();
    for (const ConverterPlan& converter : plan_.converters) {
      place_ = structure_.layers[converter.layer].name;
      RequireWidth("adc_bits", converter.bits, target_.tiles.adc_bits);
    }
    return std::move(found_);
  }

 private:
  // Each place is named once for each rule.
  template <typename... Args>
  void Require(bool holds, const char* rule, std::format_string<Args...> value, Args&&... args) {
    if (holds || !named_.emplace(place_, rule).second) return;
    found_.push_back({place_, rule, std::format(value, std::forward<Args>(args)...)});
  }

  void RequireWidth(const char* rule, int bits, const std::vector<int>& legal) {
    if (bits == kFloatBits) return Require(target_.allows_float, rule, "float is not allowed");
    Require(Among(bits, legal), rule, "{} bits is not among {}", bits, Join(legal));
  }

  void RequireScale(float scale, bool power_of_two) {
    Require(scale > 0 && scale >= target_.least_scale, "least_scale", "the scale {} is below {}",
            scale, target_.least_scale);
    Require(!power_of_two || IsPowerOfTwo(scale), "power_of_two", "the scale is {}", scale);
  }

  void CheckWeight(const Weight& weight, const WeightPlan& planned) {
    place_ = weight.layers.empty() ? weight.name : structure_.layers[weight.layers[0]].name;
    const Target::Operator rules = target_.RulesFor(weight.kind);
    const NumberFormat& format = planned.format;
    if (structure_.is_gguf()) place_ = weight.name;
    RequireWidth("weight_bits", format.bits,
                 rules.weight_bits.empty() ? target_.weights.bits : rules.weight_bits);
    if (planned.is_float()) return;
    Require((format.block_type != nullptr) == (target_.file_format == "gguf"), "file_format",
            "a file of the format {} cannot hold {}", target_.file_format, format.name);
    if (format.block_type) {
      return Require(weight.shape.back() % format.block_size == 0, "row_length",
                     "{} needs a multiple of {}, and its rows have {} weights", format.name,
                     format.block_size, weight.shape.back());
    }
    const bool per_channel =
        target_.per_channel && planned.format.bits >= rules.per_channel_from_bits;
    Require(per_channel || planned.scales.size() == 1, "granularity", "{} scales instead of one",
            planned.scales.size());
    Require(target_.allows_blocks || planned.format.block_size == 0, "granularity", "blocks of {}",
            planned.format.block_size);
    for (const float scale : planned.scales) RequireScale(scale, target_.power_of_two_weights);
    Require(!planned.stored_unsigned || target_.unsigned_weights || !target_.has_runtime(), "sign",
            "its weights are unsigned");
    if (!parameters_) return;
    const auto [least, most] = std::ranges::minmax(parameters_->weights.at(weight.name));
    int top = (1 << (planned.format.bits - 1)) - 1;
    if (target_.reduced_range && planned.format.bits == 8 && !weight.layers.empty()) top /= 2;
    const int bottom = planned.format.bits >= target_.narrow_range_from_bits ? -top : -top - 1;
    Require(least >= bottom && most <= top, "weight_range",
            "its integers run from {} to {}, outside [{}, {}]", least, most, bottom, top);
  }

  void CheckGrid(const Grid& grid, const GridPlan& planned) {
    RequireWidth("activation_bits", planned.format.bits, target_.activations.bits);
    if (planned.is_float()) return;
    const auto& [integers, scale, zero_point] = planned.quantizer;
    const int offset = integers.is_signed ? 1 << (planned.format.bits - 1) : 0;
    Require(zero_point >= -offset && zero_point < (1 << planned.format.bits) - offset, "zero_point",
            "{} does not fit {} bits", zero_point, planned.format.bits);
    Require(integers.is_signed || target_.activation_storage != Target::Storage::kSigned, "sign",
            "it is unsigned");
    Require(!integers.is_signed || target_.activation_storage != Target::Storage::kOnlyUnsigned,
            "sign", "it is signed");
    const auto fixed = target_.fixed_outputs.find(grid.fixed);
    if (fixed != target_.fixed_outputs.end()) {
      for (const Target::FixedGrid& wanted : fixed->second) {
        if (wanted.bits != planned.format.bits) continue;
        return Require(scale == static_cast<float>(wanted.scale) && zero_point == wanted.zero_point,
                       "fixed_output", "a {} has the scale {} and zero point {}, not {} and {}",
                       grid.fixed, wanted.scale, wanted.zero_point, scale, zero_point);
      }
    }
    RequireScale(scale, target_.power_of_two_activations);
    Require(planned.format.bits < target_.symmetric_from_bits || zero_point == 0, "symmetry",
            "the zero point is {}", zero_point);
  }

  void CheckSharing(const Step& step) {
    if (std::ranges::count(target_.shares_grid, step.ops[0]) == 0 || !step.why_float.empty())
      return;
    place_ = step.nodes[0];
    for (const std::string& input : step.inputs) {
      const int from = grid_of_.at(input), to = grid_of_.at(step.outputs[0]);
      if (from == kNone || to == kNone) continue;
      const Quantizer &a = plan_.grids[from].quantizer, &b = plan_.grids[to].quantizer;
      Require(a.scale == b.scale && a.zero_point == b.zero_point, "shares_grid",
              "{} has the scale {}, and the output {}", input, a.scale, b.scale);
    }
  }

  // The chip holds integers even where the simulation has a float tensor. Such a tensor takes the
  // width of any step beside it that cannot change one, and hands it on to the others.
  void CheckWidthChanges() {
    std::map<std::string, int> bits_of;  // 0 where it is not known yet.
    for (const Activation& activation : structure_.activations) {
      if (!activation.is_float) continue;
      bits_of[activation.name] =
          activation.grid == kNone ? 0 : plan_.grids[activation.grid].format.bits;
    }
    for (bool learnt = true; learnt;) {
      learnt = false;
      for (const Step& step : structure_.steps) learnt |= CheckOneWidth(step, bits_of);
      for (const Step& step : structure_.steps | std::views::reverse)
        learnt |= CheckOneWidth(step, bits_of);
    }
  }

  // Returns whether it gave a tensor its width.
  bool CheckOneWidth(const Step& step, std::map<std::string, int>& bits_of) {
    if (std::ranges::count(target_.changes_width, step.ops[0]) > 0) return false;
    Names tensors = step.inputs;
    tensors.insert(tensors.end(), step.outputs.begin(), step.outputs.end());
    std::erase_if(tensors, [&](const std::string& name) { return !bits_of.contains(name); });
    std::set<int> widths;
    for (const std::string& tensor : tensors) widths.insert(bits_of.at(tensor));
    const bool has_unknown = widths.erase(0) > 0;
    if (step.layer != kNone)
      widths.insert(plan_.weights[structure_.layers[step.layer].weight].format.bits);
    for (size_t w = 0; step.layer == kNone && w < plan_.weights.size(); ++w) {
      if (std::ranges::count(structure_.weights[w].readers, step.nodes[0]) > 0)
        widths.insert(plan_.weights[w].format.bits);
    }
    place_ = step.nodes[0];
    Require(widths.size() <= 1, "same_bits", "a {} cannot change width, and has {} bits",
            step.ops[0], Join(widths, " and "));
    if (!has_unknown || widths.size() != 1) return false;
    for (const std::string& tensor : tensors) bits_of[tensor] = *widths.begin();
    return true;
  }

  void CheckZeroPoints() {
    std::map<std::string, int> inputs = grid_of_;
    const auto require_none = [&](const std::string& tensor, const std::string& taker) {
      const int grid = grid_of_.at(tensor);
      const int zero_point = grid == kNone ? 0 : plan_.grids[grid].quantizer.zero_point;
      Require(zero_point == 0, "symmetry", "{} has the zero point {}, and {} takes none", tensor,
              zero_point, taker);
    };
    for (const Step& step : structure_.steps) {
      for (const std::string& output : step.outputs) inputs.erase(output);
      if (std::ranges::count(target_.takes_zero_points, step.ops[0]) > 0) continue;
      place_ = step.nodes[0];
      for (const std::string& input : step.inputs) require_none(input, step.ops[0]);
      for (const std::string& output : step.outputs) require_none(output, step.ops[0]);
    }
    for (const std::string& input : inputs | std::views::keys) {
      place_ = input;
      require_none(input, "a model's input");
    }
  }

  void CheckKernels() {
    for (const StepKernel& kernel : structure_.deployment->kernels) {
      place_ = structure_.steps[kernel.step].nodes[0];
      Require(KernelBits(kernel, structure_, plan_) != kFloatBits, kFloatOperatorRule,
              "its {} runs in float", kernel.op);
    }
  }

  void CheckLayer(const Layer& layer) {
    place_ = layer.name;
    const Weight& weight = structure_.weights[layer.weight];
    const WeightPlan& planned = plan_.weights[layer.weight];
    const GridPlan& input = plan_.grids[layer.input_grid];
    const GridPlan output =
        layer.output_grid == kNone ? GridPlan{} : plan_.grids[layer.output_grid];
    Require(target_.most_elements == 0 || weight.stored_elements() <= target_.most_elements,
            "most_elements", "{} weights are more than {}", weight.stored_elements(),
            target_.most_elements);
    if (input.is_float() || planned.is_float()) return;
    const Target::Operator rules = target_.RulesFor(weight.kind);
    if (!rules.input_bits.empty()) RequireWidth("input_bits", input.format.bits, rules.input_bits);
    Require(input.format.bits <= 8 || planned.format.bits >= rules.wide_input_needs_weight_bits,
            "pairing", "{}-bit weights with a {}-bit input", planned.format.bits,
            input.format.bits);
    Require(output.is_float() || output.format.bits <= 8 ||
                planned.format.bits >= rules.wide_output_needs_weight_bits,
            "pairing", "{}-bit weights with a {}-bit output", planned.format.bits,
            output.format.bits);
    const bool integer_bias = !layer.bias.empty() && plan_.biases.at(layer.bias).is_integer;
    Require(!integer_bias || target_.bias != Target::Bias::kFloat || !target_.has_runtime(), "bias",
            "it is an integer, and not float");
    if (planned.format.block_size > 0) return;
    if (parameters_) CheckIntegers(layer, input.quantizer);
    if (output.is_float()) return;
    for (const float scale : planned.scales) {
      const double multiplier = 1.0 * input.quantizer.scale * scale / output.quantizer.scale;
      Require(!parameters_ || multiplier >= target_.least_multiplier, "multiplier",
              "{:.3g} is below {:.3g}", multiplier, target_.least_multiplier);
      Require(target_.most_multiplier == 0 || multiplier <= target_.most_multiplier, "multiplier",
              "{:.3g} is above {:.3g}", multiplier, target_.most_multiplier);
    }
  }

  void CheckIntegers(const Layer& layer, const Quantizer& input) {
    const Weight& weight = structure_.weights[layer.weight];
    const int64_t run = ElementCount(std::span(weight.shape).subspan(weight.axis + 1));
    std::vector<int64_t> sums(weight.channels()), biases(weight.channels());
    for (int64_t i = 0; const int32_t code : parameters_->weights.at(weight.name))
      sums[i++ / run % weight.channels()] += std::abs(code);
    if (!layer.bias.empty() && parameters_->biases.at(layer.bias).type() != Type::kFloat) {
      biases = parameters_->biases.at(layer.bias).ToInt64s();
    }
    const int input_bits = input.integers.bits;
    const int bias_bits = target_.BiasBits(input_bits);
    const int accumulator_bits =
        target_.AccumulatorBits(plan_.weights[layer.weight].format.bits, input_bits);
    const double largest_input =
        std::max(input.integers.high() - input.zero_point, input.zero_point - input.integers.low());
    for (size_t c = 0; c < sums.size(); ++c) {
      const double bias = std::abs(static_cast<double>(biases[c]));
      Require(bias < std::exp2(bias_bits - 1), "bias", "{} in channel {} does not fit {} bits",
              biases[c], c, bias_bits);
      Require(target_.most_weight_sum == 0 || sums[c] <= target_.most_weight_sum, "weight_sum",
              "{} in channel {} is above {}", sums[c], c, target_.most_weight_sum);
      const double worst = largest_input * static_cast<double>(sums[c]) +
                           (target_.bias == Target::Bias::kAccumulator ? bias : 0);
      Require(accumulator_bits == 0 || worst < std::exp2(accumulator_bits - 1), "accumulator",
              "{:.0f} in channel {} does not fit {} bits", worst, c, accumulator_bits);
    }
  }

  const Structure& structure_;
  const Plan& plan_;
  const Target& target_;
  const Parameters* parameters_;
  std::map<std::string, int> grid_of_ = structure_.GridsByName();
  std::string place_;
  std::set<std::pair<std::string, std::string>> named_;
  std::vector<Violation> found_;
};

}  // namespace

std::vector<Violation> CheckPlan(const Structure& structure, const Plan& plan, const Target& target,
                                 const Parameters* parameters) {
  return Checker(structure, plan, target, parameters).Run();
}

std::string Describe(const Violation& violation) {
  return std::format("{} breaks the rule '{}': {}", violation.layer, violation.rule,
                     violation.value);
}

}  // namespace quantplan
