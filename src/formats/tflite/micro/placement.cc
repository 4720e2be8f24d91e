// First fit by decreasing size: each buffer takes the lowest offset at which it meets no placed
// buffer that is live at the same time. Among equal sizes the runtime takes the later buffer first,
// and the outcome depends on that.
#include "src/formats/tflite/micro/placement.h"

#include <algorithm>
#include <functional>
#include <ranges>

namespace quantplan::tflite::micro {
namespace {

// `placed` is in the order of its offsets.
int64_t LowestFreeOffset(const Buffer& buffer, const std::vector<Buffer>& placed) {
  int64_t offset = 0;
  for (const Buffer& other : placed) {
    if (other.last < buffer.first || other.first > buffer.last) continue;
    if (offset + buffer.bytes <= other.offset) break;
    offset = std::max(offset, other.end());
  }
  return offset;
}

// `placed` is in the order of its offsets.
Occupancy OccupancyAt(int step, const std::vector<Buffer>& placed) {
  Occupancy used;
  int64_t counted_to = 0;
  for (const Buffer& buffer : placed) {
    if (step < buffer.first || step > buffer.last || buffer.end() <= counted_to) continue;
    int64_t& share = buffer.is_scratch ? used.scratch : used.tensors;
    share += buffer.end() - std::max(buffer.offset, counted_to);
    counted_to = buffer.end();
  }
  return used;
}

}  // namespace

int64_t PlaceBuffers(std::vector<Buffer>& buffers) {
  std::vector<Buffer> placed;
  std::vector<Buffer*> waiting;
  for (Buffer& buffer : buffers | std::views::reverse) {
    if (buffer.offset == kUnplaced) {
      waiting.push_back(&buffer);
    } else {
      placed.push_back(buffer);
    }
  }
  std::ranges::sort(placed, {}, &Buffer::offset);
  std::ranges::stable_sort(waiting, std::greater(), &Buffer::bytes);

  for (Buffer* buffer : waiting) {
    buffer->offset = LowestFreeOffset(*buffer, placed);
    placed.insert(std::ranges::upper_bound(placed, buffer->offset, {}, &Buffer::offset), *buffer);
  }
  int64_t height = 0;
  for (const Buffer& buffer : placed) height = std::max(height, buffer.end());
  return height;
}

Occupancy PeakOccupancy(std::vector<Buffer> buffers) {
  std::ranges::sort(buffers, {}, &Buffer::offset);
  Occupancy peak;
  // Use grows only at a step at which some buffer begins.
  for (const Buffer& buffer : buffers) {
    const Occupancy used = OccupancyAt(buffer.first, buffers);
    if (used.tensors + used.scratch > peak.tensors + peak.scratch) peak = used;
  }
  return peak;
}

}  // namespace quantplan::tflite::micro
