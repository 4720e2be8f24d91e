// The reference kernels need little: room to unpack 4-bit weights, and accumulators. CMSIS-NN
// multiplies matrices, so it first copies a few patches of the input into columns ("im2col").
#include "src/formats/tflite/micro/kernel_memory.h"

#include <algorithm>
#include <limits>

#include "src/base/errors.h"
#include "src/formats/tflite/detection.h"
#include "src/formats/tflite/micro/operators.h"

namespace quantplan::tflite::micro {
namespace {

// CMSIS-NN's MVE depthwise kernel works on this many channels at a time.
constexpr int kDepthwiseBlock = 124;
// With more input channels than this, CMSIS-NN runs a transposed convolution as a plain one.
constexpr int kFewInputChannels = 16;
// A 16-bit softmax interpolates in two tables of 513 entries.
constexpr int kSoftmaxTableBytes = 2 * 513;

// The runtime's planner holds sizes as 32-bit integers.
int64_t Product(const std::vector<int64_t>& factors) {
  double product = 1;
  for (const int64_t factor : factors) {
    if (factor < 0) throw InputError("TFLite Micro needs fixed shapes, and a size is {}", factor);
    product *= static_cast<double>(factor);
  }
  if (product > std::numeric_limits<int32_t>::max()) {
    throw InputError("the model needs a buffer of 2 GiB or more, which TFLite Micro cannot hold");
  }
  return static_cast<int64_t>(product);
}

int64_t Elements(const Variable& tensor) {
  return Product({tensor.shape.begin(), tensor.shape.end()});
}

// A negative axis counts from the end. One that the tensor lacks has size 1.
int64_t Size(const Variable& tensor, int axis) {
  if (axis < 0) axis += tensor.rank();
  return axis >= 0 && axis < tensor.rank() ? Product({tensor.shape[axis]}) : 1;
}

// One that is absent reads as a float scalar.
const Variable& Operand(const Subgraph& graph, const std::vector<int>& tensors, size_t position) {
  static const Variable kMissing;
  if (position >= tensors.size() || tensors[position] == kAbsent) return kMissing;
  return graph.tensors[tensors[position]];
}

size_t DataPosition(const Operator& op) { return op.code == Op::TRANSPOSE_CONV ? 2 : 0; }

// Each method adds what the kernel of one kind of operator asks for. Images are NHWC.
class Requests {
 public:
  Requests(const Operator& op, const Subgraph& graph, Widths widths, Library library)
      : op_(op),
        graph_(graph),
        input_(Operand(graph, op.inputs, DataPosition(op))),
        weights_(Operand(graph, op.inputs, 1)),
        output_(Operand(graph, op.outputs, 0)),
        widths_(widths),
        library_(library) {}

  KernelMemory Collect() {
    switch (op_.code) {
      case Op::CONV_2D:
        Convolution();
        break;
      case Op::DEPTHWISE_CONV_2D:
        Depthwise();
        break;
      case Op::TRANSPOSE_CONV:
        TransposedConvolution();
        break;
      case Op::FULLY_CONNECTED:
        Dense();
        break;
      case Op::BATCH_MATMUL:
        MatrixProduct();
        break;
      case Op::SVDF:
        Svdf();
        break;
      case Op::UNIDIRECTIONAL_SEQUENCE_LSTM:
        Lstm();
        break;
      case Op::MEAN:
      case Op::SUM:
        if (is_integer()) Scratch({4, Elements(output_)});  // Accumulators.
        [[fallthrough]];
      case Op::REDUCE_ALL:
      case Op::REDUCE_MAX:
      case Op::REDUCE_MIN:
        Scratch({4, input_.rank()});  // An index into the input, and the list of axes.
        Scratch({4, Elements(Input(1))});
        break;
      case Op::AVERAGE_POOL_2D:
        if (is_integer() && has_dsp()) Scratch({4, Size(input_, 3)});  // Accumulators.
        break;
      case Op::MIRROR_PAD:
        Scratch({4, input_.rank()});  // The strides of the output, and of the input.
        Scratch({4, input_.rank()});
        break;
      case Op::ADD_N:
        Scratch({8, std::ssize(op_.inputs)});
        break;  // Pointers.
      case Op::SOFTMAX:
        if (widths_.activations == 16) memory_.persistent.assign(2, kSoftmaxTableBytes);
        break;
      case Op::DEPTH_TO_SPACE:
      case Op::EMBEDDING_LOOKUP:
      case Op::GATHER:
      case Op::GATHER_ND:
      case Op::L2_POOL_2D:
      case Op::SPACE_TO_DEPTH:
        KeepShape(output_);
        break;
      default:
        break;
    }
    if (IsDetectionPostProcess(op_)) Detection();
    // The NPU's driver is given the address and the size of each tensor.
    if (RunsOnEthosU(op_)) {
      memory_.scratch.assign(2, 8 * (std::ssize(op_.inputs) + std::ssize(op_.outputs)));
    }
    return memory_;
  }

 private:
  void Convolution() {
    KeepMultipliers(Size(weights_, 0));
    if (library_ == Library::kReference) return UnpackWeights();
    if (!is_integer()) return;
    if (widths_.activations == 16) return Scratch({ColumnBytes()});

    const auto options = op_.Get<schema::ConvT>();
    const int64_t channels = Size(input_, 3);
    const bool contiguous = channels == Size(weights_, 3) && options.dilation_w == 1;
    if (contiguous && options.dilation_h == 1 && Taps() == 1) {
      if (options.stride_w == 1 && options.stride_h == 1) Pointwise(channels);
      return;
    }
    const bool is_1d = Size(input_, 1) == 1 && Size(weights_, 1) == 1;
    if (library_ == Library::kMve && contiguous && is_1d && options.stride_w * channels % 4 == 0) {
      return Convolution1d(std::max(options.stride_w, 1));
    }
    Scratch({ColumnBytes()});
  }

  // It reads the input in place, and copies only the ends, where windows reach into the padding.
  void Convolution1d(int64_t stride) {
    const int64_t padding = Padding(2, stride);
    const int64_t before = padding / 2;
    const int64_t padded_windows =
        (RoundUp(before, stride) + RoundUp(padding - before, stride)) / stride;
    if (padded_windows > Size(output_, 2)) return Scratch({ColumnBytes()});
    Scratch({Size(weights_, 2) + before, Size(input_, 3)});
  }

  void Depthwise() {
    KeepMultipliers(Size(weights_, 3));
    if (library_ == Library::kReference) return UnpackWeights();
    if (widths_.activations != 8) return;

    const auto options = op_.Get<schema::DepthwiseT>();
    const int64_t channels = Size(input_, 3);
    const bool is_mve = library_ == Library::kMve;
    if (is_mve && widths_.weights == 8 && channels == 1 && Size(output_, 3) > 1) {
      // It runs as a plain convolution, on a transposed copy of the weights.
      return Scratch({Elements(weights_) + ColumnBytes()});
    }
    const bool dilated = options.dilation_w != 1 || options.dilation_h != 1;
    if (channels != Size(output_, 3) || Size(input_, 0) != 1 || dilated) return;
    if (is_mve) return Scratch({4, kDepthwiseBlock, Taps()});
    // At 8 bits, 3x3 has a kernel of its own that needs no column.
    const bool is_3x3 = Size(weights_, 1) == 3 && Size(weights_, 2) == 3;
    if (widths_.weights == 4 || (has_dsp() && !is_3x3)) Scratch({2, channels, Taps()});
  }

  void TransposedConvolution() {
    KeepMultipliers(Size(weights_, 0));
    if (!is_integer()) return;
    if (widths_.activations == 16) return Scratch({8, Elements(output_)});  // Accumulators.
    if (library_ == Library::kReference) return Scratch({4, Elements(output_)});

    const auto options = op_.Get<schema::TransposeConvT>();
    const int64_t stride_h = options.stride_h;
    if (options.stride_w <= 2 && stride_h <= 2 && Size(input_, 3) > kFewInputChannels) {
      Scratch({ColumnBytes()});
      return Scratch({Elements(weights_)});  // A mirrored copy.
    }
    // Accumulators for the rows of the output that one row of the input reaches. CMSIS-NN takes
    // the vertical stride for the last term of the width, too.
    const int64_t width =
        (Size(input_, 2) - 1) * options.stride_w + std::max(Size(weights_, 2), stride_h);
    Scratch({4, std::max(Size(weights_, 1), stride_h), width, Size(output_, 3)});
    Scratch({0});  // The mirrored copy is asked for even so, and takes a place in the plan.
  }

  void Dense() {
    const int64_t channels = Size(output_, -1);
    const int64_t depth = Size(weights_, -1);
    // Weights that are still float are taken to get a scale for each channel.
    const bool one_scale = weights_.quantization && weights_.quantization->scales.size() == 1;
    if (is_integer() && !one_scale) KeepMultipliers(channels);
    if (library_ == Library::kReference) return UnpackWeights();
    if (widths_.activations != 8 || widths_.weights != 8) return;

    if (output_.rank() > 2 && depth % 4 == 0) {
      // It runs as a pointwise convolution, which takes a multiplier and a shift for each channel.
      if (one_scale) Scratch({8, channels});
      Pointwise(depth);
    } else if (library_ == Library::kMve) {
      // The sum of each channel's weights, to correct for the input's zero point.
      auto& place = weights_.is_constant() ? memory_.persistent : memory_.scratch;
      place.push_back(Product({4, channels}));
    }
  }

  void MatrixProduct() {
    const auto options = op_.Get<schema::BatchMatMulT>();
    if (options.transpose_a) KeepTransposed(Input(0));
    if (!options.transpose_b) KeepTransposed(Input(1));
    KeepShape(output_);
    if (is_integer()) Keep({28});  // Its zero points, multiplier and limits.
    if (library_ == Library::kMve && widths_.activations == 8) Scratch({4, Size(output_, -1)});
  }

  void Svdf() {
    const int64_t filters = Size(weights_, 0);
    Scratch({4, Size(input_, 0), filters});
    if (!is_integer()) return;
    Scratch({4, Elements(output_)});
    if (library_ == Library::kMve) Keep({4, filters});  // The sums of the weights.
  }

  void Lstm() {
    const Variable& cell_state = Input(19);
    const bool optimized = is_integer() && library_ != Library::kReference;
    memory_.scratch.assign(optimized ? 3 : 4, TensorBytes(cell_state));  // For the gates.
    // The sums of the rows of its eight matrices, each as wide as a bias.
    const int64_t sum_bytes = widths_.activations / 2;
    if (optimized) memory_.persistent.assign(8, Product({sum_bytes, Size(cell_state, -1)}));
  }

  // It asks for what both kinds of suppression need, whichever it runs.
  void Detection() {
    const DetectionOptions options = DetectionOptionsOf(op_);
    const int64_t boxes = Size(input_, 1);
    const int64_t most = options.max_detections;
    Scratch({boxes});                  // Which boxes are still candidates.
    Scratch({4, 4, boxes});            // Their corners.
    Scratch({4, Elements(Input(1))});  // A copy of the scores.
    // Lists of scores and of indices, to sort and select in.
    for (const int64_t per_box :
         Ints{1, 1, most, most, 1, most, std::max(options.classes, most), std::min(boxes, most)})
      Scratch({4, per_box, boxes});
  }

  // MVE takes four patches, padded to whole vectors. Other builds take two, widened to 16 bits.
  [[nodiscard]] int64_t ColumnBytes() const {
    const int64_t patch = Product({Taps(), Size(input_, 3)});
    if (library_ == Library::kMve) return 4 * RoundUp(patch * widths_.activations / 8, 16);
    return 2 * 2 * (widths_.activations == 8 ? RoundUp(patch, 4) : patch);
  }
  // On both sides together.
  [[nodiscard]] int64_t Padding(int axis, int64_t stride) const {
    const int64_t reach = (Size(output_, axis) - 1) * stride + Size(weights_, axis);
    return std::max<int64_t>(reach - Size(input_, axis), 0);
  }
  [[nodiscard]] int64_t Taps() const { return Size(weights_, 1) * Size(weights_, 2); }

  void Pointwise(int64_t depth) {
    if (library_ == Library::kDspArmClang) Scratch({2, 2, depth});  // Two pixels at 16 bits.
  }
  void UnpackWeights() {
    if (is_integer() && widths_.weights == 4) Scratch({Elements(weights_)});
  }
  // A multiplier and a shift for each channel, in an array each.
  void KeepMultipliers(int64_t channels) {
    Keep({4, channels});
    Keep({4, channels});
  }
  // A kernel that computes its output's shape cannot write it into the model, which is in flash.
  void KeepShape(const Variable& tensor) { Keep({4, 1 + tensor.rank()}); }
  void KeepTransposed(const Variable& tensor) {
    Keep({24});  // Its TfLiteEvalTensor.
    KeepShape(tensor);
    Keep({widths_.activations / 8, Elements(tensor)});
  }

  // Each asks for one buffer, of as many bytes as the product.
  void Scratch(const std::vector<int64_t>& factors) { memory_.scratch.push_back(Product(factors)); }
  void Keep(const std::vector<int64_t>& factors) { memory_.persistent.push_back(Product(factors)); }

  [[nodiscard]] const Variable& Input(size_t i) const { return Operand(graph_, op_.inputs, i); }
  [[nodiscard]] bool is_integer() const { return widths_.activations <= 16; }
  [[nodiscard]] bool has_dsp() const {
    return library_ == Library::kDsp || library_ == Library::kDspArmClang;
  }

  const Operator& op_;
  const Subgraph& graph_;
  const Variable& input_;
  const Variable& weights_;
  const Variable& output_;
  Widths widths_;
  Library library_;
  KernelMemory memory_;
};

int ElementBits(Element element) {
  switch (element) {
    case Element::BFLOAT16:
      return 16;
    case Element::RESOURCE:
      return 32;
    case Element::COMPLEX64:
    case Element::UINT64:
      return 64;
    case Element::COMPLEX128:
      return 128;
    default:
      return BitsOf(TypeOf(element));
  }
}

}  // namespace

Widths WidthsOf(const Operator& op, const Subgraph& graph) {
  return {.activations = ElementBits(Operand(graph, op.inputs, DataPosition(op)).type),
          .weights = ElementBits(Operand(graph, op.inputs, 1).type)};
}

KernelMemory MemoryOf(const Operator& op, const Subgraph& graph, Widths widths, Library library) {
  return Requests(op, graph, widths, library).Collect();
}

int64_t TensorBytes(const Variable& tensor) {
  // The runtime gives a whole byte to a narrower element.
  return Product({std::max(ElementBits(tensor.type) / 8, 1), Elements(tensor)});
}

}  // namespace quantplan::tflite::micro
