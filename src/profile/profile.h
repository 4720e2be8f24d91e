// A model's structure and measurements, as plain data: all that planning needs.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "src/passes/structure.h"
#include "src/quantize/grid.h"
#include "src/quantize/number_format.h"

namespace quantplan {

// What "error" means. With kKl it is the KL divergence of the first output, plus noise over signal
// for any others; with kSqnr, noise over signal summed over the outputs.
enum class Metric { kKl, kSqnr };
inline std::string NameOf(Metric metric) { return metric == Metric::kKl ? "kl" : "sqnr"; }

// An activation's error at clipping range c, with x = 2^bits:
//   rounding * (c / x)^2 + clipping * (c / reference)^-power,   for c in [least, most].
struct ErrorModel {
  double rounding = 0;
  double clipping = 0;
  double power = 2;
  double reference = 1;
  double least = 1;
  double most = 1;

  [[nodiscard]] double At(double range, double bits) const;
  // Where in [least, most] the error is least.
  [[nodiscard]] double BestRange(double bits) const;
};

// How a tensor's errors were measured. With kUnreached, no sample reached the weight, and its
// errors are those of a typical one. With kHistogram, they follow from its values alone.
enum class Probe { kHistogram, kAdjoint, kForward, kUnreached };

enum class RoundingMethod { kNearest, kCompensated, kRefitted };
// As "nearest".
std::string NameOf(RoundingMethod method);

struct GridWidth {
  int bits = 0;
  double error = 0;  // At the best range.
  ErrorModel model;  // Fitted to this width's measurements alone.
  std::vector<double> ranges;
  std::vector<double> errors;
};

struct GridProfile {
  float low = 0;
  float high = 0;
  // Estimated elements per sample in each quarter octave of magnitude, from the largest down.
  std::vector<float> histogram;
  std::vector<GridWidth> widths;
  ErrorModel model;  // Fitted across the widths.
  Probe probe = Probe::kHistogram;

  // The interval of width `range`: the observed one, with its longer side cut first.
  [[nodiscard]] std::pair<float, float> Interval(double range) const;
  // The grid that the target allows for that range. Its scale is about range / 2^bits, or up to
  // twice that for each of symmetry and powers of two.
  [[nodiscard]] Quantizer GridFor(const Target& target, const Grid& grid, int bits,
                                  double range) const;
};

// The converters of one layer on an analog core. Each tile has a range of its own.
struct ConverterProfile {
  int layer = kNone;
  int64_t conversions = 0;  // For one sample.
  int row_tiles = 1;
  std::vector<GridProfile> tiles;  // The columns of the first row of tiles, then of the next.
};

// The rules of a converter's grid: it is symmetric.
inline Target ConverterTarget() { return {.symmetric_from_bits = 0}; }

struct WeightWidth {
  int bits = 0;
  double error = 0;
  RoundingMethod method{};    // The one that did best on samples that it had not seen.
  std::vector<float> scales;  // None for a block type.
  std::string format;         // Its name.
};

struct WeightProfile {
  float largest = 0;      // Magnitude of any weight.
  float largest_sum = 0;  // Of the magnitudes in any channel.
  std::vector<WeightWidth> widths;
  // Across the widths, error is about factor * (2^bits)^-power, in the format's stored bits.
  double factor = 0;
  double power = 2;
  Probe probe = Probe::kAdjoint;
};

// Of the samples that change class, about this share more go from right to wrong than the reverse.
inline constexpr double kDropPerDisagreement = 0.25;

// How the measures that users limit follow from the error, for small noise.
struct Conversion {
  bool has_classes = false;
  double kl_per_error = 0;
  double noise_per_error = 1;
  double disagreement_per_root_error = 0;
};

// Of the tokens in a window of text.
inline constexpr int kLeastContext = 16;
inline constexpr int kMostContext = 8192;

// All that a measurement depends on, and so no limit. It names the measurement in the cache, it is
// what a request to a stored profile must agree with, and it is enough to measure again.
struct MeasurementKey {
  // Under the first rules, an ONNX model gets no .tflite, and an operator next to a float one stays
  // float on any target. A stored plan names its tensors by the rules that it was made under.
  static constexpr int kFirstTfliteRules = 1;
  // Under the second, float inputs and outputs let some operators between layers stay float.
  static constexpr int kSecondTfliteRules = 2;
  // Under the third, an ONNX model with CastLike or SplitToSequence gets no .tflite.
  static constexpr int kThirdTfliteRules = 3;
  static constexpr int kLatestTfliteRules = 4;
  // Under the first rules for ONNX, a decoder is a model like any other, a tied table is two
  // weights, and every scale has 32 bits.
  static constexpr int kFirstOnnxRules = 1;
  static constexpr int kDecoderRules = 2;
  // Before these, a model's fused layers and scaled constants stay float, and a shared weight may
  // be several.
  static constexpr int kExportRules = 3;

  std::string model_hash;
  std::string data_hash;  // Empty if the inputs were synthetic.
  std::string target;
  Metric metric = Metric::kSqnr;
  std::string effort;
  unsigned seed = 0;
  int samples = 0;           // That were measured,
  std::string samples_hash;  // and which of the data they are.
  // As they were asked for; empty for the target's defaults.
  std::vector<int> weight_bits;
  std::vector<int> activation_bits;
  Names sign_pins;
  int64_t block_size = 0;
  bool integer_io = false;
  std::string shapes;        // As --shape gave them.
  std::string data_options;  // The flags for images.
  bool held_out_a_quarter = false;
  // The target's rules, so that a later release plans under the same. Early profiles leave out
  // those of a built-in target.
  std::string target_file;
  int tflite_rules = kLatestTfliteRules;
  // Early profiles have their channels' factors from rules of thumb.
  bool channels_by_program = true;
  int context = 0;  // For a GGUF model, the tokens in a window of text.
  int onnx_rules = kExportRules;
  Names outputs;  // The globs of those that count; empty for all.
};

// It never changes once it is made. What a run learns from its candidates stays with that run.
struct Profile {
  MeasurementKey key;
  double temperature = 1;  // Above 1 if the probabilities were softened.
  Conversion conversion;

  Structure structure;
  std::vector<WeightProfile> weights;
  std::vector<GridProfile> grids;
  std::vector<float> largest_biases;  // One a layer.
  std::vector<ConverterProfile> converters;
  Names notes;
  Names warnings;
  // Whether blocks are so many that a width lists only its largest scale, and plan.json none.
  bool omits_block_scales = false;
  Names first_warnings;  // Those that the user must see before any figure.
  // The bytes of the large float constants that no plan can quantize, by the reason.
  std::map<std::string, int64_t> float_constants;
};

// The target that it was measured for.
Target TargetOf(const MeasurementKey& key);

// Null if the format was not measured.
const WeightWidth* FindWidth(const WeightProfile& weight, const NumberFormat& format);
const GridWidth* FindWidth(const GridProfile& grid, int bits);

// What a tensor in that format adds to the model's error. Throws InputError if it was not measured.
double ErrorOf(const Profile& profile, TensorId id, const NumberFormat& format);

std::string WriteKey(const MeasurementKey& key);
bool LooksLikeProfile(std::string_view bytes);
std::string WriteProfile(const Profile& profile);
// Throws InputError unless the text is a whole and consistent profile.
Profile ReadProfile(std::string_view text);

// The structure alone, as the JSON object that a profile holds.
std::string WriteStructure(const Structure& structure);

}  // namespace quantplan
