#include "src/formats/tflite/micro/arena.h"

#include <algorithm>
#include <random>

#include "src/base/errors.h"
#include "src/formats/tflite/micro/kernel_memory.h"
#include "src/formats/tflite/micro/placement.h"
#include "tests/support/checks.h"
#include "tests/tflite/network.h"

namespace quantplan::tflite::micro {
namespace {

bool Collide(const Buffer& a, const Buffer& b) {
  return a.first <= b.last && b.first <= a.last && a.offset < b.end() && b.offset < a.end();
}

// A fifth of them have offsets already, which may overlap as Vela's do.
std::vector<Buffer> RandomBuffers(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  std::vector<Buffer> buffers(1 + below(20));
  for (Buffer& buffer : buffers) {
    buffer.bytes = kAlignment * (1 + below(6));
    buffer.first = below(8);
    buffer.last = buffer.first + below(4);
    if (below(5) == 0) buffer.offset = kAlignment * below(12);
  }
  return buffers;
}

// The arena depends only on types and shapes, so the values may stay as they are.
void MakeInt8(Subgraph& graph) {
  for (Variable& tensor : graph.tensors) tensor.type = Element::INT8;
}

void SetOfflinePlan(File& file, std::vector<int32_t> offsets) {
  offsets.insert(offsets.begin(), {0, 0, static_cast<int32_t>(offsets.size())});
  const std::string bytes(reinterpret_cast<const char*>(offsets.data()), 4 * offsets.size());
  file.metadata = {{"OfflineMemoryAllocation", bytes}};
}

TEST_CASE("each buffer takes the lowest offset at which it meets no live buffer") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    const std::vector<Buffer> given = RandomBuffers(seed);
    std::vector<Buffer> placed = given;
    const int64_t height = PlaceBuffers(placed);

    CHECK(height == std::ranges::max(placed, {}, &Buffer::end).end());
    for (size_t i = 0; i < placed.size(); ++i) {
      if (given[i].offset != kUnplaced) {
        CHECK(placed[i].offset == given[i].offset);
        continue;
      }
      Buffer moved = placed[i];
      for (moved.offset = 0; moved.offset <= placed[i].offset; moved.offset += kAlignment) {
        const bool is_free = std::ranges::none_of(placed, [&](const Buffer& other) {
          return &other != &placed[i] && Collide(moved, other);
        });
        CHECK(is_free == (moved.offset == placed[i].offset));
      }
    }
  }
}

TEST_CASE("the peak occupancy counts each byte in use once") {
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::vector<Buffer> buffers = RandomBuffers(seed);
    const int64_t height = PlaceBuffers(buffers);
    int64_t peak = 0;
    for (int step = 0; step < 12; ++step) {
      int64_t used = 0;
      for (int64_t offset = 0; offset < height; offset += kAlignment) {
        const Buffer cell{.bytes = kAlignment, .first = step, .last = step, .offset = offset};
        if (std::ranges::any_of(buffers, [&](const Buffer& b) { return Collide(cell, b); })) {
          used += kAlignment;
        }
      }
      peak = std::max(peak, used);
    }
    CHECK(PeakOccupancy(buffers).tensors == peak);
  }
}

TEST_CASE("larger buffers are placed first, and of two equal ones the later") {
  std::vector<Buffer> buffers = {{16, 0, 0}, {32, 0, 0}, {16, 0, 0}};
  CHECK(PlaceBuffers(buffers) == 64);
  CHECK(buffers[1].offset == 0);
  CHECK(buffers[2].offset == 32);
  CHECK(buffers[0].offset == 48);
}

TEST_CASE("an arena holds the tensors that are live together, and the scratch of their operator") {
  Network net({1, 32, 32, 16});
  const int branch = net.Conv("b", net.Conv("a", net.input, 16), 16);
  net.graph().outputs = {net.Add(Op::ADD, "y", {net.input, branch})};
  constexpr int64_t kImage = 32 * 32 * 16;

  const Arena in_float = PlanArena(net.file);
  CHECK(in_float.tensors == 3 * 4 * kImage);
  CHECK(in_float.scratch == 0);
  CHECK(in_float.gaps == 0);

  MakeInt8(net.graph());
  const Arena in_int8 = PlanArena(net.file);
  CHECK(in_int8.tensors == 3 * kImage);
  CHECK(in_int8.scratch == 4 * 3 * 3 * 16);  // CMSIS-NN's columns.

  net["b.w"].type = Element::INT4;
  CHECK(PlanArena(net.file).scratch == 16 * 3 * 3 * 16);  // The reference kernel's unpacked copy.
}

TEST_CASE("an arena's bookkeeping has 8 bytes for each channel, and the recurrent states") {
  const auto bookkeeping = [](int channels, bool has_state) {
    Network net({1, 8, 8, 4});
    const int y = net.Conv("y", net.input, channels);
    net.graph().outputs = {y};
    net.graph().tensors[AddLike(net.graph(), net.input, "/state")].is_state = has_state;
    return PlanArena(net.file).bookkeeping;
  };
  CHECK(bookkeeping(48, false) - bookkeeping(16, false) == 8 * 32);
  CHECK(bookkeeping(16, true) - bookkeeping(16, false) == 4 * 8 * 8 * 4);
}

TEST_CASE("the arena of a tiny model has room for the runtime's temporary memory") {
  Network net({1, 4});
  net.graph().outputs = {net.Dense("y", net.Dense("hidden", net.input, 1024), 4)};
  MakeInt8(net.graph());
  net["hidden.w"].quantization = std::make_unique<schema::QuantizationT>();
  net["hidden.w"].quantization->scales.assign(1024, 1);
  const Arena arena = PlanArena(net.file);
  CHECK(arena.tensors == 1024 + 16);
  // The weights' zero points are copied while the first layer is prepared.
  CHECK(arena.total() - arena.bookkeeping > 4 * 1000);
  CHECK(arena.gaps > 1000);
}

TEST_CASE("an arena follows Vela's offline plan, whose input and output lie in the NPU's scratch") {
  Network net({1, 1008});
  const int commands = net.Constant("commands", RandomTensor({8}));
  const int scratch = AddLike(net.graph(), net.input, "/scratch");
  net.graph().tensors[scratch].shape = {4000};
  net.graph().outputs = {net.Add(Op::CUSTOM, "y", {commands, scratch, net.input})};
  net.graph().operators.back().custom_name = "ethos-u";
  MakeInt8(net.graph());
  CHECK(PlanArena(net.file).tensors == 1008 + 4000 + 16);

  SetOfflinePlan(net.file, {2000, -1, 0, 0});
  const Arena arena = PlanArena(net.file);
  CHECK(arena.tensors == 4000);
  CHECK(arena.scratch == 2 * 4 * 8);  // An address and a size for each of four tensors.
  CHECK(arena.gaps == 0);

  SetOfflinePlan(net.file, {2000, -1, 0});
  CHECK_THROWS_WITH_AS(PlanArena(net.file),
                       "the model's offline memory plan does not cover its 4 tensors", InputError);
}

TEST_CASE("an operator's scratch is the largest of the libraries' at the given widths") {
  Network net({1, 8, 8, 6});
  net.Conv("y", net.input, 20);
  Operator& op = net.graph().operators.back();
  const auto scratch = [&](int activation_bits, int weight_bits) {
    return ScratchBytes(op, net.graph(), activation_bits, weight_bits);
  };
  // A patch has 54 values, which MVE pads to 64 bytes or to 56 halfwords.
  CHECK(scratch(32, 32) == 0);
  CHECK(scratch(8, 8) == 4 * 64);
  CHECK(scratch(16, 8) == 4 * 2 * 56);
  CHECK(scratch(8, 4) == RoundUp(20 * 54, 16));

  op.code = Op::DEPTHWISE_CONV_2D;
  net["y"].shape = {1, 8, 8, 6};
  net["y.w"].shape = {1, 5, 5, 6};
  CHECK(scratch(8, 8) == 4 * 124 * 25);
  CHECK(scratch(16, 8) == 0);
  CHECK(MemoryOf(op, net.graph(), {8, 8}, Library::kDsp).scratch == Ints{2 * 6 * 25});
  CHECK(MemoryOf(op, net.graph(), {8, 8}, Library::kPlain).scratch.empty());

  op.code = Op::TRANSPOSE_CONV;
  std::swap(op.inputs[0], op.inputs[2]);
  CHECK(scratch(8, 8) == 4 * 8 * 8 * 6);
  CHECK(scratch(16, 8) == 8 * 8 * 8 * 6);
}

TEST_CASE("an arena is refused where it cannot be known, and odd operands do no harm") {
  Network net({1, 4});
  net.graph().outputs = {net.Add(Op::WHILE, "y", {net.input})};
  CHECK_THROWS_WITH_AS(PlanArena(net.file),
                       "the memory that TFLite Micro needs for WHILE is not known", InputError);

  MakeInt8(net.graph());
  Operator& op = net.graph().operators.back();
  for (const Op code : {Op::CONV_2D, Op::DEPTHWISE_CONV_2D, Op::TRANSPOSE_CONV, Op::BATCH_MATMUL,
                        Op::FULLY_CONNECTED, Op::MEAN, Op::UNIDIRECTIONAL_SEQUENCE_LSTM}) {
    op.code = code;
    CHECK(PlanArena(net.file).tensors == 2 * kAlignment);
  }

  net["x"].shape = {-1, 4};
  CHECK_THROWS_WITH_AS(PlanArena(net.file), "TFLite Micro needs fixed shapes, and a size is -1",
                       InputError);
}

}  // namespace
}  // namespace quantplan::tflite::micro
