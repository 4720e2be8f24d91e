// The sizes were measured in TFLite Micro of October 2026 on a 64-bit machine, and so bound a
// 32-bit board's. A kernel's is the larger of the reference kernel's, with support for compressed
// tensors as in the Python package, and CMSIS-NN's.
#include "src/formats/tflite/micro/operators.h"

#include <map>

#include "src/formats/tflite/detection.h"

namespace quantplan::tflite {
namespace micro {
namespace {

const std::map<Op, Registration> kBuiltins = {
    {Op::ABS, {"AddAbs", 0, 28}},
    {Op::ADD, {"AddAdd", 8, 60}},
    {Op::ADD_N, {"AddAddN", 0, 40}},
    {Op::ARG_MAX, {"AddArgMax", 4, 0}},
    {Op::ARG_MIN, {"AddArgMin", 4, 0}},
    {Op::ASSIGN_VARIABLE, {"AddAssignVariable", 0, kUnknownBytes}},
    {Op::AVERAGE_POOL_2D, {"AddAveragePool2D", 40, 36}},
    {Op::BATCH_MATMUL, {"AddBatchMatMul", 3, 56}},
    {Op::BATCH_TO_SPACE_ND, {"AddBatchToSpaceNd", 0, 0}},
    {Op::BROADCAST_ARGS, {"AddBroadcastArgs", 0, 0}},
    {Op::BROADCAST_TO, {"AddBroadcastTo", 0, 0}},
    {Op::CALL_ONCE, {"AddCallOnce", 4, kUnknownBytes}},
    {Op::CAST, {"AddCast", 8, 0}},
    {Op::CEIL, {"AddCeil", 0, 0}},
    {Op::CONCATENATION, {"AddConcatenation", 8, 80}},
    {Op::CONV_2D, {"AddConv2D", 28, 80}},
    {Op::COS, {"AddCos", 0, 0}},
    {Op::CUMSUM, {"AddCumSum", 2, 36}},
    {Op::DEPTHWISE_CONV_2D, {"AddDepthwiseConv2D", 28, 80}},
    {Op::DEPTH_TO_SPACE, {"AddDepthToSpace", 4, 0}},
    {Op::DEQUANTIZE, {"AddDequantize", 0, 32}},
    {Op::DIV, {"AddDiv", 4, 28}},
    {Op::DYNAMIC_UPDATE_SLICE, {"AddDynamicUpdateSlice", 0, 0}},
    {Op::ELU, {"AddElu", 0, 256}},
    {Op::EMBEDDING_LOOKUP, {"AddEmbeddingLookup", 0, 16}},
    {Op::EQUAL, {"AddEqual", 0, 32}},
    {Op::EXP, {"AddExp", 0, 0}},
    {Op::EXPAND_DIMS, {"AddExpandDims", 0, 0}},
    {Op::FILL, {"AddFill", 0, 0}},
    {Op::FLOOR, {"AddFloor", 0, 0}},
    {Op::FLOOR_DIV, {"AddFloorDiv", 0, 0}},
    {Op::FLOOR_MOD, {"AddFloorMod", 0, 0}},
    {Op::FULLY_CONNECTED, {"AddFullyConnected", 36, 96}},  // 32, and 4 to align it to 8.
    {Op::GATHER, {"AddGather", 8, 0}},
    {Op::GATHER_ND, {"AddGatherNd", 0, 0}},
    {Op::GREATER, {"AddGreater", 0, 32}},
    {Op::GREATER_EQUAL, {"AddGreaterEqual", 0, 32}},
    {Op::HARD_SWISH, {"AddHardSwish", 0, 20}},
    {Op::IF, {"AddIf", 8, kUnknownBytes}},
    {Op::L2_NORMALIZATION, {"AddL2Normalization", 4, 4}},
    {Op::L2_POOL_2D, {"AddL2Pool2D", 40, 0}},
    {Op::LEAKY_RELU, {"AddLeakyRelu", 4, 24}},
    {Op::LESS, {"AddLess", 0, 32}},
    {Op::LESS_EQUAL, {"AddLessEqual", 0, 32}},
    {Op::LOG, {"AddLog", 0, 0}},
    {Op::LOGICAL_AND, {"AddLogicalAnd", 0, 0}},
    {Op::LOGICAL_NOT, {"AddLogicalNot", 0, 0}},
    {Op::LOGICAL_OR, {"AddLogicalOr", 0, 0}},
    {Op::LOGISTIC, {"AddLogistic", 0, 16}},
    {Op::LOG_SOFTMAX, {"AddLogSoftmax", 0, 40}},
    {Op::MAXIMUM, {"AddMaximum", 0, 0}},
    {Op::MAX_POOL_2D, {"AddMaxPool2D", 40, 36}},
    {Op::MEAN, {"AddMean", 1, 44}},
    {Op::MINIMUM, {"AddMinimum", 0, 0}},
    {Op::MIRROR_PAD, {"AddMirrorPad", 4, 20}},
    {Op::MUL, {"AddMul", 4, 36}},
    {Op::NEG, {"AddNeg", 0, 0}},
    {Op::NOT_EQUAL, {"AddNotEqual", 0, 32}},
    {Op::PACK, {"AddPack", 8, 0}},
    {Op::PAD, {"AddPad", 0, 56}},
    {Op::PADV2, {"AddPadV2", 0, 56}},
    {Op::PRELU, {"AddPrelu", 0, 28}},
    {Op::QUANTIZE, {"AddQuantize", 0, 32}},
    {Op::READ_VARIABLE, {"AddReadVariable", 0, kUnknownBytes}},
    {Op::REDUCE_ALL, {"AddReduceAll", 1, 44}},
    {Op::REDUCE_MAX, {"AddReduceMax", 1, 44}},
    {Op::REDUCE_MIN, {"AddReduceMin", 1, 44}},
    {Op::RELU, {"AddRelu", 0, 28}},
    {Op::RELU6, {"AddRelu6", 0, 8}},
    {Op::RESHAPE, {"AddReshape", 36, 0}},
    {Op::RESIZE_BILINEAR, {"AddResizeBilinear", 2, 0}},
    {Op::RESIZE_NEAREST_NEIGHBOR, {"AddResizeNearestNeighbor", 2, 0}},
    {Op::REVERSE_V2, {"AddReverseV2", 0, 0}},
    {Op::ROUND, {"AddRound", 0, 0}},
    {Op::RSQRT, {"AddRsqrt", 0, 28}},
    {Op::SELECT_V2, {"AddSelectV2", 0, 1}},
    {Op::SHAPE, {"AddShape", 4, 0}},
    {Op::SIN, {"AddSin", 0, 0}},
    {Op::SLICE, {"AddSlice", 0, 0}},
    {Op::SOFTMAX, {"AddSoftmax", 4, 88}},
    {Op::SPACE_TO_BATCH_ND, {"AddSpaceToBatchNd", 0, 4}},
    {Op::SPACE_TO_DEPTH, {"AddSpaceToDepth", 4, 0}},
    {Op::SPLIT, {"AddSplit", 4, 0}},
    {Op::SPLIT_V, {"AddSplitV", 4, 0}},
    {Op::SQRT, {"AddSqrt", 0, 0}},
    {Op::SQUARE, {"AddSquare", 0, 0}},
    {Op::SQUARED_DIFFERENCE, {"AddSquaredDifference", 0, 112}},
    {Op::SQUEEZE, {"AddSqueeze", 36, 0}},
    {Op::STRIDED_SLICE, {"AddStridedSlice", 24, 84}},
    {Op::SUB, {"AddSub", 8, 52}},
    {Op::SUM, {"AddSum", 1, 44}},
    {Op::SVDF, {"AddSvdf", 12, 48}},
    {Op::TANH, {"AddTanh", 0, 16}},
    {Op::TRANSPOSE, {"AddTranspose", 0, 0}},
    {Op::TRANSPOSE_CONV, {"AddTransposeConv", 20, 88}},
    {Op::UNIDIRECTIONAL_SEQUENCE_LSTM, {"AddUnidirectionalSequenceLSTM", 16, 1008}},
    {Op::UNPACK, {"AddUnpack", 8, 0}},
    {Op::VAR_HANDLE, {"AddVarHandle", 16, kUnknownBytes}},
    {Op::WHILE, {"AddWhile", 8, kUnknownBytes}},
    {Op::ZEROS_LIKE, {"AddZerosLike", 0, 0}},
};

const std::map<std::string_view, std::string_view> kCustomMethods = {
    {"CIRCULAR_BUFFER", "AddCircularBuffer"},
    {"SignalDelay", "AddDelay"},
    {"SignalEnergy", "AddEnergy"},
    {"SignalFftAutoScale", "AddFftAutoScale"},
    {"SignalFilterBank", "AddFilterBank"},
    {"SignalFilterBankLog", "AddFilterBankLog"},
    {"SignalFilterBankSpectralSubtraction", "AddFilterBankSpectralSubtraction"},
    {"SignalFilterBankSquareRoot", "AddFilterBankSquareRoot"},
    {"SignalFramer", "AddFramer"},
    {"SignalIrfft", "AddIrfft"},
    {"SignalOverlapAdd", "AddOverlapAdd"},
    {"SignalPCAN", "AddPCAN"},
    {"SignalRfft", "AddRfft"},
    {"SignalStacker", "AddStacker"},
    {"SignalWindow", "AddWindow"},
    {"TFLM_DECODE", "AddDecode"},
};

}  // namespace

Registration FindRegistration(const Operator& op) {
  if (RunsOnEthosU(op)) return {"AddEthosU", 0, 12};
  if (IsDetectionPostProcess(op)) return {"AddDetectionPostprocess", 0, 112};
  if (op.code == Op::CUSTOM && kCustomMethods.contains(op.custom_name)) {
    return {kCustomMethods.at(op.custom_name), 0, kUnknownBytes};
  }
  return kBuiltins.contains(op.code) ? kBuiltins.at(op.code) : Registration{};
}

}  // namespace micro

std::string_view RegistrationOf(const Operator& op) { return micro::FindRegistration(op).method; }

}  // namespace quantplan::tflite
