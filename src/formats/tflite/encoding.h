// How a TFLite activation holds its values.
#pragma once

#include "src/formats/tflite/file.h"
#include "src/passes/structure.h"
#include "src/quantize/grid.h"

namespace quantplan::tflite {

struct Encoding {
  int bits = kFloatBits;
  float scale = 0;
  int32_t zero_point = 0;

  auto operator<=>(const Encoding&) const = default;

  // The same range at another width. Widening loses nothing: an 8-bit grid lies on the 16-bit one
  // with 1/128 of its scale, and both lie in float.
  [[nodiscard]] Encoding At(int to_bits) const {
    if (to_bits == kFloatBits) return {};
    if (to_bits == bits) return *this;
    return {to_bits, to_bits > bits ? scale / 128 : scale * 256};
  }
  [[nodiscard]] Quantizer quantizer() const {
    return {{.bits = bits, .rounding = Rounding::kHalfAwayFromZero}, scale, zero_point};
  }
};

inline constexpr Encoding kUnitRange = {16, 0x1p-15F};

// Of a tensor in a quantized file. One with no scale counts as float.
inline Encoding EncodingOf(const Variable& tensor) {
  const schema::QuantizationT* grid = tensor.quantization.get();
  if (tensor.is_float() || !grid || grid->scales.empty()) return {};
  const int64_t zero_point = grid->zero_points.empty() ? 0 : grid->zero_points[0];
  return {BitsOf(TypeOf(tensor.type)), grid->scales[0], static_cast<int32_t>(zero_point)};
}

inline void SetScales(Variable& tensor, const std::vector<float>& scales, int zero_point = 0,
                      int axis = 0) {
  tensor.quantization = std::make_unique<schema::QuantizationT>();
  tensor.quantization->scales = scales;
  tensor.quantization->zero_points.assign(scales.size(), zero_point);
  tensor.quantization->axis = scales.size() > 1 ? axis : 0;
}

inline void Encode(Variable& tensor, const Encoding& encoding) {
  tensor.quantization.reset();
  tensor.type = Element::FLOAT32;
  if (encoding.bits == kFloatBits) return;
  tensor.type = encoding.bits == 8 ? Element::INT8 : Element::INT16;
  SetScales(tensor, {encoding.scale}, encoding.zero_point);
}

}  // namespace quantplan::tflite
