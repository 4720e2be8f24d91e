// QUANTIZE and DEQUANTIZE.
#include "src/formats/tflite/exact/operation.h"

namespace quantplan::tflite::exact {
namespace {

Step Requantize(const Operation& operation) {
  const Encoding from = operation.InputEncoding();
  const Encoding to = operation.ResultEncoding();
  const Multiplier ratio = QuantizeMultiplier(double{from.scale} / to.scale);
  return operation.Unary([=](const Tensor& x, const Tensor& y) {
    WithCodeType(x, [&]<typename From>(From) {
      WithCodeType(y, [&]<typename To>(To) {
        Map(x.As<From>().data(), x.size(), y.As<To>().data(),
            [=](int32_t code) { return to.Code(ratio.Times(code - from.zero_point)); });
      });
    });
  });
}

// For weights, which may have 4 bits, and a scale for each index along an axis.
Conversion ChannelDequantizer(const Operation& operation, const Variable& tensor) {
  const std::vector<float> scales = tensor.quantization->scales;
  std::vector<int64_t> zero_points = tensor.quantization->zero_points;
  zero_points.resize(scales.size());
  const Shape shape = StoredShape(tensor);
  int64_t run = ElementCount(shape);
  if (scales.size() > 1) {
    const int axis = tensor.quantization->axis;
    operation.Require(axis >= 0 && axis < tensor.rank() && shape[axis] == std::ssize(scales),
                      "the scales of an input do not fit its shape");
    run = ElementCount(std::span(shape).subspan(axis + 1));
  }
  return [=](const Tensor& codes) {
    const Tensor reals = Unpacked(codes, Type::kFloat).Clone();
    const std::span<float> values = reals.floats();
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t channel = i / run % scales.size();
      values[i] = scales[channel] * (values[i] - static_cast<float>(zero_points[channel]));
    }
    return reals;
  };
}

}  // namespace

Conversion Quantizer(const Operation& operation, const Variable& tensor) {
  return [to = operation.EncodingOf(tensor), type = TypeOf(tensor.type)](const Tensor& x) {
    const Tensor y(type, x.shape());
    WithCodeType(y, [&]<typename T>(T) {
      Map(x.floats().data(), x.size(), y.As<T>().data(),
          [to](float real) { return to.Quantize(real); });
    });
    return y;
  };
}

Conversion Dequantizer(const Operation& operation, const Variable& tensor) {
  const int bits = BitsOf(TypeOf(tensor.type));
  if (tensor.quantization->scales.size() > 1 || (bits != 8 && bits != 16))
    return ChannelDequantizer(operation, tensor);
  return [from = operation.EncodingOf(tensor)](const Tensor& x) {
    const Tensor y(Type::kFloat, x.shape());
    WithCodeType(x, [&]<typename T>(T) {
      Map(x.As<T>().data(), x.size(), y.floats().data(),
          [from](int32_t code) { return from.scale * static_cast<float>(code - from.zero_point); });
    });
    return y;
  };
}

Step PrepareConversion(const Operation& operation) {
  const Operator& op = operation.op;
  // A CAST takes the integers themselves, whatever their scale.
  if (op.code == Op::CAST && operation.Input(0).type == Element::INT8) {
    return [x = op.inputs[0], y = op.outputs[0], type = TypeOf(operation.Result().type)](
               std::vector<Tensor>& values) { values[y] = values[x].Cast(type); };
  }
  if (op.code != Op::QUANTIZE && op.code != Op::DEQUANTIZE) return {};
  const Variable& input = operation.Input(0);
  operation.Require(op.outputs.size() == 1, "it has the wrong number of outputs");
  operation.RequireResultShape(StoredShape(input));
  if (op.code == Op::QUANTIZE && !input.is_float()) return Requantize(operation);

  Conversion convert = [](const Tensor& x) { return x.Cast(Type::kFloat); };
  if (op.code == Op::QUANTIZE) {
    convert = Quantizer(operation, operation.Result());
  } else {
    operation.Require(operation.Result().is_float(), "its result must be float32");
    if (input.type != Element::FLOAT16 && !input.is_float()) {
      operation.Require(IsQuantized(input), "its input has no scale");
      convert = Dequantizer(operation, input);
    }
  }
  return [convert, x = op.inputs[0], y = op.outputs[0]](std::vector<Tensor>& values) {
    values[y] = convert(values[x]);
  };
}

}  // namespace quantplan::tflite::exact
