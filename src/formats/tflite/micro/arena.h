// The RAM that TFLite Micro needs for a model: its "tensor arena".
#pragma once

#include <cstdint>

#include "src/formats/tflite/file.h"

namespace quantplan::tflite {

// In bytes.
struct Arena {
  int64_t tensors = 0;  // Those that are live at the peak, aligned.
  int64_t scratch = 0;  // The kernels' scratch at that peak.
  // What the runtime's planner leaves unused, or its own temporary needs beyond those two.
  int64_t gaps = 0;
  // What is never freed: the allocator, descriptions of tensors and operators, the kernels' data,
  // multipliers for each channel, and recurrent states.
  int64_t bookkeeping = 0;

  [[nodiscard]] int64_t total() const { return tensors + scratch + gaps + bookkeeping; }
};

// An arena that is enough with the reference kernels and with each build of CMSIS-NN, if it is
// aligned to 16 bytes. The file may be Vela's output. An operator that TFLite Micro lacks counts
// with its tensors alone. Throws InputError for open shapes, control flow, resource variables, and
// TFLite Micro's custom operators other than the NPU's and TFLite_Detection_PostProcess.
Arena PlanArena(const File& file);

// The scratch of one operator of a graph with fixed shapes whose tensors may still be float, if it
// ran at these widths (activation_bits 8, 16 or 32; weight_bits 4, 8 or 32): the larger of the
// reference kernel's and CMSIS-NN's, aligned.
int64_t ScratchBytes(const Operator& op, const Subgraph& graph, int activation_bits,
                     int weight_bits);

// The same for what its kernel keeps for good, such as multipliers and tables, with 8-bit weights.
int64_t PersistentBytes(const Operator& op, const Subgraph& graph, int activation_bits);

}  // namespace quantplan::tflite
