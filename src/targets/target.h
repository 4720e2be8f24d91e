#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace quantplan {

enum class Rounding { kHalfToEven, kHalfAwayFromZero, kHalfUp };

// What a chip or runtime allows. "Wide" means more than 8 bits, and a limit of 0 means none.
struct Target {
  struct Widths {
    std::vector<int> bits;
    std::vector<int> default_bits;
  };
  // What differs for one kind of weight. An empty list means all of the target's widths.
  struct Operator {
    std::vector<int> weight_bits;
    std::vector<int> input_bits;
    int per_channel_from_bits = 0;
    int wide_input_needs_weight_bits = 0;
    int wide_output_needs_weight_bits = 0;
  };
  struct FixedGrid {
    int bits = 8;
    double scale = 1;
    int zero_point = 0;
  };
  // The multiples that sizes are rounded up to.
  struct Padding {
    int input_channels = 1;
    int output_channels = 1;
    int one_row = 1;  // The inputs of a product that has a single row.
    int activation_channels = 1;
  };
  // An analog core multiplies this many inputs by this many channels, and converts each sum.
  struct Tiles {
    int rows = 0;
    int columns = 0;
    std::vector<int> adc_bits;
  };
  // The values of these flags of Arm's compiler for the Ethos-U.
  struct Vela {
    std::string accelerator_config = "ethos-u55-128";
    std::string config = "Arm/vela.ini";
    std::string system_config = "Ethos_U55_High_End_Embedded";
    std::string memory_mode = "Shared_Sram";
    std::string optimise = "Size";
  };
  // The nanoseconds that a kernel takes for each of these.
  struct Rates {
    double call = 0;
    double mac = 0;
    double tap = 0;    // One position of a layer's window, for all its channels.
    double input = 0;  // This and the rest are elements.
    double output = 0;
    double weight = 0;
  };
  // By the kernel's name, then by "float", or by "signed" or "unsigned" for its integer weights.
  using KernelTimes = std::map<std::string, std::map<std::string, Rates>>;
  // With kUnsigned a pin may still ask for a sign, and with kOnlyUnsigned it may not.
  enum class Storage { kUnsigned, kSigned, kBySign, kOnlyUnsigned };
  // What loads the ONNX file. With kNone, no more is known of it than these rules.
  enum class Runtime { kNone, kOnnxRuntime, kOpenVino, kTensorRt, kQnn };
  enum class Bias { kAccumulator, kOwnScale, kFloat };

  std::string name;
  std::string description;
  std::string checked_against;
  std::vector<std::string> unconfirmed;
  std::string caveat;  // What every plan and export must tell its user.
  std::string file_format = "onnx";
  std::string tflite_runtime = "litert";  // Or "micro" or "ethos-u": whose kernels there are.
  Vela vela;                              // For "ethos-u".
  bool integer_io = false;

  Runtime runtime = Runtime::kNone;
  std::string processor;  // The kind that the times are for: "avx2", "avx512" or "vnni".
  KernelTimes kernel_times;

  Widths weights;
  Widths activations;
  bool allows_float = true;
  std::map<std::string, Operator> operators;  // By Weight::kind.

  bool per_channel = true;
  bool allows_blocks = false;
  // From this width on, weights leave out the most negative integer.
  int narrow_range_from_bits = 8;
  bool unsigned_weights = false;  // Layers' 8-bit weights have a zero point of 128.
  bool reduced_range = false;     // They use half of their range, so that no sum saturates.
  bool power_of_two_weights = false;
  Rounding rounding = Rounding::kHalfToEven;  // Of weights and biases.

  Storage activation_storage = Storage::kUnsigned;
  int symmetric_from_bits = 32;  // From this width on, an activation's zero point is 0.
  bool power_of_two_activations = false;
  Rounding activation_rounding = Rounding::kHalfToEven;
  double least_scale = 0;
  bool products_write_integers = false;
  std::vector<std::string> shares_grid;  // Operators whose inputs and output have one grid.
  std::map<std::string, std::vector<FixedGrid>> fixed_outputs;
  // If there are any, every other operator has one width for its inputs, weights and outputs.
  std::vector<std::string> changes_width;
  // If there are any, what another operator reads or writes is symmetric, as are the model's
  // inputs.
  std::vector<std::string> takes_zero_points;

  Bias bias = Bias::kAccumulator;
  int bias_bits = 32;
  int wide_bias_bits = 0;  // Of a layer with a wide input, if that differs.
  // The first limit holds for layers whose weights and input are both this narrow, and the second
  // for the others.
  int integer_kernels_up_to_bits = 8;
  int accumulator_bits = 32;
  int wide_accumulator_bits = 0;
  int64_t most_weight_sum = 0;  // Of the magnitudes of one channel's integers.
  // Of input scale * weight scale / output scale.
  double least_multiplier = 0;
  double most_multiplier = 0;
  int64_t most_elements = 0;  // Of a layer's weights or input, with their padding.

  // A bias's scale follows from the input's and the weights', and a weight's zero point is 0. Yet a
  // file may have to store them.
  bool stores_implied_constants = true;
  int channel_bytes = 0;  // If set, what each channel costs in place of its bias and scales.
  int alignment = 1;      // Of each activation in RAM, in bytes.
  Padding padding;
  bool writes_packed_weights = false;

  Tiles tiles;

  // Otherwise the ONNX file only simulates the plan.
  [[nodiscard]] bool deploys_onnx() const {
    return file_format == "onnx" && stores_implied_constants;
  }
  // If so, it loads the file as it is. Other targets take the integers, however they are stored.
  [[nodiscard]] bool has_runtime() const { return runtime != Runtime::kNone; }
  [[nodiscard]] bool is_onnx_runtime() const { return runtime == Runtime::kOnnxRuntime; }
  [[nodiscard]] bool has_npu() const { return tflite_runtime == "ethos-u"; }
  [[nodiscard]] bool has_times() const { return !kernel_times.empty(); }
  [[nodiscard]] Operator RulesFor(const std::string& kind) const {
    const auto found = operators.find(kind);
    return found == operators.end() ? Operator{} : found->second;
  }
  [[nodiscard]] bool ScalesByChannel(const std::string& kind, int bits) const {
    return per_channel && bits >= RulesFor(kind).per_channel_from_bits;
  }
  [[nodiscard]] int BiasBits(int input_bits) const {
    return input_bits > 8 && wide_bias_bits > 0 ? wide_bias_bits : bias_bits;
  }
  [[nodiscard]] int AccumulatorBits(int weight_bits, int input_bits) const {
    const bool narrow =
        weight_bits <= integer_kernels_up_to_bits && input_bits <= integer_kernels_up_to_bits;
    return narrow ? accumulator_bits : wide_accumulator_bits;
  }
};

const std::vector<Target>& BuiltInTargets();
// Whether a file for this runtime can only be simulated here.
inline bool IsOtherRuntime(Target::Runtime runtime) {
  return runtime != Target::Runtime::kNone && runtime != Target::Runtime::kOnnxRuntime;
}

std::vector<std::string> TargetNames();

// Throws InputError, with the names that exist.
const Target& FindTarget(const std::string& name);

// The rules that a built-in target had when profiles held only its name.
Target FindFirstRevision(const std::string& name);

// Takes an Ethos-U target back to the 8-bit weights that it had under the first rules for TFLite.
Target WithoutNarrowNpuWeights(Target target);

// A target file, which may extend a built-in target. Throws InputError, naming the key at fault.
Target ReadTarget(std::string_view text);
// With every key spelt out, but for a caveat and the two lists of operators where they are empty.
std::string WriteTarget(const Target& target);
inline std::string TargetText(const std::string& name) { return WriteTarget(FindTarget(name)); }

}  // namespace quantplan
