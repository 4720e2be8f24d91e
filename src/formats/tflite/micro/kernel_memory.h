// The buffers that each of TFLite Micro's kernels asks for while it is prepared.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "src/formats/tflite/file.h"

namespace quantplan::tflite::micro {

// The kernels that firmware may be built with. All but the first are builds of CMSIS-NN.
enum class Library {
  kReference,
  kPlain,        // For a core without SIMD, such as a Cortex-M3.
  kDsp,          // For a Cortex-M4, M7 or M33.
  kDspArmClang,  // The same by Arm's own compiler, for which there is another pointwise kernel.
  kMve,          // For a Cortex-M55 or M85.
};
inline constexpr std::array kLibraries = {Library::kReference, Library::kPlain, Library::kDsp,
                                          Library::kDspArmClang, Library::kMve};

// In bits, with 32 for float.
struct Widths {
  int activations = 32;
  int weights = 32;
};

// Those of the operator's tensors as they are.
Widths WidthsOf(const Operator& op, const Subgraph& graph);

// The size of each buffer, not yet aligned.
struct KernelMemory {
  std::vector<int64_t> scratch;     // Live while the operator runs. In the order of asking.
  std::vector<int64_t> persistent;  // Never freed.
};

// Both throw InputError if a shape is not fixed, or a buffer is too large for the runtime.
KernelMemory MemoryOf(const Operator& op, const Subgraph& graph, Widths widths, Library library);
int64_t TensorBytes(const Variable& tensor);

}  // namespace quantplan::tflite::micro
