// A quantized model apart from any file format: typed tensors, and the operators between them. One
// pass decides all that is in it, so a writer only has to print.
#pragma once

#include "src/export/parameters.h"

namespace quantplan {

// The kernel that looks up 4-bit rows takes blocks of a power of two, from this size on.
inline constexpr int64_t kLeastLookupBlock = 16;

struct QuantizedTensor {
  enum Kind { kWeight, kBias, kActivation };
  // How the values of a constant reach the operators that read it.
  enum class Access {
    kFusable,      // The runtime may hand the integers to an integer kernel.
    kUnfused,      // They must be dequantized first. Only the first writer has this.
    kStorageOnly,  // Plain arithmetic makes them floats, which a runtime does as it loads them.
    kLookedUp,     // Rows are gathered, and only those are dequantized.
    kFolded,       // No kernel takes these integers, so the float constant holds their values.
  };

  Kind kind = kWeight;
  std::string name;
  NumberFormat format;
  CodeRange integers;
  int32_t zero_point = 0;
  std::vector<float> scales;  // Channel by channel.
  Tensor shaped_scales;       // The same, as they broadcast along `axis`.
  int axis = 0;

  // Of a constant:
  Tensor codes;  // With the zero point added.
  Access access = Access::kFusable;
  bool needs_zero_points = false;  // Whether its kernel fails unless they are stored.
  bool packed = false;             // Whether operators unpack it, for want of a type of its width.
  // For a bias whose scales are left to the runtime to multiply out: its weight, and its grid.
  Names scale_factors;
  Type scale_type = Type::kFloat;  // In the file. The scales' values are the same in either.
  bool is_tied = false;  // Whether lookups read a layer's integers too, each row with its scales.

  // Of an activation:
  std::string grid;     // The tensor whose scale and zero point it shares, or its own name.
  bool rounded = true;  // False if its values are already on the grid, having only been moved.

  // The narrowest type that holds its integers. Only weights are packed two to a byte.
  [[nodiscard]] Type type() const {
    return StorageType(format.bits, integers.is_signed, kind == kWeight && !packed ? 4 : 8);
  }
};

struct QuantizedOperator {
  Node node;
  bool in_float = false;      // It ends a layer that no integer kernel can compute as planned.
  bool stands_alone = false;  // It adds a float bias, and must not be merged with the product.
  int kernel_bits =
      kFloatBits;  // In a .tflite file, the one width that its tensors are brought to.
};

struct QuantizedGraph {
  Model model;                           // The inputs, outputs and float constants.
  std::vector<QuantizedTensor> tensors;  // Weights, then biases, then activations.
  std::vector<QuantizedOperator> operators;
  int writer = 1;
};

// With kPortable, weights that could saturate are unsigned, so that all processors compute the
// same.
enum class WeightSigns { kPortable, kAsPlanned };

// A file that only simulates the plan is always portable.
inline WeightSigns SignsFor(const Target& target) {
  return target.deploys_onnx() ? WeightSigns::kAsPlanned : WeightSigns::kPortable;
}

// The width that a TFLite operator runs at: the widest of its tensors', as far as it has a kernel.
int KernelBits(const StepKernel& kernel, const Structure& structure, const Plan& plan);

QuantizedGraph PlaceQuantizers(const Model& model, const Structure& structure, const Plan& plan,
                               const Parameters& parameters, WeightSigns signs);

}  // namespace quantplan
