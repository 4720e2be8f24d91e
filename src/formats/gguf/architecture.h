// What a GGUF file's metadata says of its transformer.
#pragma once

#include "src/formats/gguf/file.h"

namespace quantplan::gguf {

// Rotary position embedding turns pairs of a head's channels, each by its own angle a position.
struct Rotation {
  enum class Pairs { kNeighbours, kHalves };

  Pairs pairs = Pairs::kNeighbours;
  std::vector<double> angles;
  double magnitude = 1;  // By which it also scales them.
};

struct Architecture {
  int64_t blocks = 0;
  int64_t width = 0;  // Of the residual stream.
  int64_t feed_forward_width = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;  // Several heads may share their keys and values.
  int64_t head_width = 0;
  bool normalizes_heads = false;  // Whether each query and key has a norm of its own.
  float epsilon = 0;              // Of the norms.
  double attention_scale = 0;
  Rotation rotation;
};

// Llama 3 divides the angles by this tensor.
inline constexpr const char* kRotationFactors = "rope_freqs.weight";

// Throws InputError, naming what is not supported or is missing.
Architecture ReadArchitecture(const File& file);

}  // namespace quantplan::gguf
