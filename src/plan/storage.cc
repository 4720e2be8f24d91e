#include "src/plan/storage.h"

#include <algorithm>
#include <bit>

namespace quantplan {
namespace {

// Every release of ONNX Runtime has a kernel for these, which reads a float input. It rounds that
// input, and is measured so.
bool HasBlockKernel(const Target& target, const Layer& layer, const NumberFormat& weight) {
  const auto block = static_cast<uint64_t>(weight.block_size);
  const bool is_int4 = target.is_onnx_runtime() ? weight.bits == 4 : weight.bits <= 4;
  return layer.op == "MatMul" && is_int4 && block >= 16 && std::has_single_bit(block);
}

}  // namespace

bool IsStorageOnly(const Structure& structure, const Target& target, const Weight& weight,
                   const NumberFormat& format,
                   const std::function<NumberFormat(int)>& grid_format) {
  const auto takes_integers = [&](int l) {
    const Layer& layer = structure.layers[l];
    const NumberFormat input = grid_format(layer.input_grid);
    if (format.block_size > 0) return input.is_float() && HasBlockKernel(target, layer, format);
    if (input.is_float()) return false;
    if (IsOtherRuntime(target.runtime)) return true;
    if (layer.op == "ConvTranspose") return !target.is_onnx_runtime();
    if (layer.op == "Conv")
      return layer.output_grid != kNone && !grid_format(layer.output_grid).is_float();
    // From 1.26 on, ONNX Runtime would round a wide input of narrow weights to 8 bits.
    return input.bits <= 8 || format.bits > 8;
  };
  return weight.layers.empty() || target.tiles.rows > 0 ||
         !std::ranges::all_of(weight.layers, takes_integers);
}

}  // namespace quantplan
