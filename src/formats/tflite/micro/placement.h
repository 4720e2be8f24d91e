// Where TFLite Micro's greedy planner puts the buffers that are needed for only part of a run.
#pragma once

#include <cstdint>
#include <vector>

namespace quantplan::tflite::micro {

inline constexpr int64_t kAlignment = 16;  // Of every buffer in the arena.
inline constexpr int64_t kUnplaced = -1;   // As an offline plan writes it.
inline constexpr int kNever = -1;

// Step 0 is before the first operator, and operator i runs at step i + 1.
struct Buffer {
  int64_t bytes = 0;
  int first = kNever;  // The steps at which it is live, both included.
  int last = kNever;
  int64_t offset = kUnplaced;
  bool is_scratch = false;

  [[nodiscard]] int64_t end() const { return offset + bytes; }
};

// Gives an offset to each buffer that has none, and returns the end of the highest buffer.
int64_t PlaceBuffers(std::vector<Buffer>& buffers);

struct Occupancy {
  int64_t tensors = 0;
  int64_t scratch = 0;
};

// The bytes in use at the step that uses most. The buffers must be placed. Bytes that an offline
// plan gives to several of them count once.
Occupancy PeakOccupancy(std::vector<Buffer> buffers);

}  // namespace quantplan::tflite::micro
