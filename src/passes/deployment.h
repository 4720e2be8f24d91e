// What a structure knows of the .tflite file that it describes, beyond the ONNX model that
// simulates that file.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace quantplan {

// An operator that computes on real numbers. Its kernel takes all its tensors at one width, so
// those of another width are copied.
struct StepKernel {
  int step = 0;
  std::string op;       // As "CONV_2D".
  int widest_bits = 0;  // Of its integer kernels, or 0 if it has none.
  // The activations on a grid that it reads and writes.
  std::vector<int> operands;
  std::vector<int> results;
  // The RAM that it works in: at 8 bits, with weights of 4 bits, and at 16 bits.
  int64_t scratch_bytes = 0;
  int64_t packed_scratch_bytes = 0;
  int64_t wide_scratch_bytes = 0;
  int64_t wide_table_bytes = 0;  // What it keeps for good at 16 bits, and not at 8.
};

struct FileTensor {
  std::string name;
  bool transposed = false;  // Whether the file has it as NHWC, and the simulation as NCHW.
};

struct Deployment {
  // If so, flash is the file that is flashed, and RAM is the runtime's arena.
  bool on_microcontroller = false;
  // If so, an operator with no 16-bit kernel runs at 8 bits, and not in float.
  bool avoids_floats = false;
  int batch = 1;  // The samples in one run.

  std::vector<StepKernel> kernels;
  std::map<std::string, FileTensor> tensors;  // By activation. Views are not in the file.
  std::vector<std::string> transposed_ports;  // Those that are NCHW in the source.
  std::map<std::string, int> aliases;         // Further names that a pin may use for a grid.

  // The rest is known once the model is measured. By weight and width, the bytes that an NPU's
  // compiler should compress it to.
  std::vector<std::map<int, int64_t>> compressed_bytes;
  // What the cost model leaves out of each size, found by writing one plan.
  int64_t file_offset = 0;
  int64_t flash_offset = 0;
  int64_t arena_offset = 0;
  double arena_share =
      1;  // Vela needs less, as it runs layers together on strips of their tensors.
};

}  // namespace quantplan
