// The written source is C++11, and includes nothing of TFLite Micro's. Text from the model enters
// it only through StringLiteral.
#include "src/formats/tflite/micro/firmware.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <set>
#include <utility>

#include "src/base/errors.h"
#include "src/formats/tflite/file.h"
#include "src/formats/tflite/micro/operators.h"

namespace quantplan::tflite {
namespace firmware {
namespace {

constexpr std::string_view kHeader = R"(// Written by quantplan. To run the model in TFLite Micro:
//
//   alignas(16) static uint8_t arena[kTensorArenaSize];
//   static tflite::MicroMutableOpResolver<kNumberOfOperators> resolver;
//   RegisterOperators(resolver);
//   static tflite::MicroInterpreter interpreter(tflite::GetModel(g_model_data), resolver, arena,
//                                               kTensorArenaSize);
//   interpreter.AllocateTensors();
#ifndef QUANTPLAN_MODEL_DATA_H_
#define QUANTPLAN_MODEL_DATA_H_

#include <stddef.h>
#include <stdint.h>

// The .tflite file, aligned to 16 bytes.
extern const unsigned char g_model_data[];
extern const unsigned int g_model_data_len;

// Enough for the reference kernels and for CMSIS-NN's, if the arena is aligned to 16 bytes.
constexpr size_t kTensorArenaSize = {};

// An element q stands for the real number scale * (q - zero_point). The scale is 0 if the tensor
// is not quantized.
struct ModelPort {{
  const char* name;
  const char* type;
  float scale;
  int32_t zero_point;
  int rank;
  int32_t shape[8];
  const char* layout;  // Empty if it is not known.
}};

{}
{}
{}
#endif  // QUANTPLAN_MODEL_DATA_H_
)";

constexpr std::string_view kFirstPort = R"(// The first of them.
using {0}Type = {1};
constexpr float k{0}Scale = {2};
constexpr int32_t k{0}ZeroPoint = {3};
constexpr size_t k{0}Elements = {4};
constexpr int k{0}Rank = {5};
constexpr int32_t k{0}Shape[] = {{{6}}};
)";

constexpr std::string_view kResolver = R"(constexpr unsigned int kNumberOfOperators = {};

// Adds the model's operators to a MicroMutableOpResolver, and returns whether each was added.
template <typename Resolver>
bool RegisterOperators(Resolver& resolver) {{
  bool ok = true;  // A status of 0 is kTfLiteOk.
{}  return ok;
}}
)";

constexpr std::string_view kSource = R"(// Written by quantplan.
#include "model_data.h"

alignas(16) const unsigned char g_model_data[] = {{{}
}};
const unsigned int g_model_data_len = {};
)";

// An octal escape ends after three digits, where a hexadecimal one would take in the next letter.
// Question marks are escaped because C++11 has trigraphs. The result is also safe in a // comment.
std::string StringLiteral(std::string_view text) {
  std::string literal = "\"";
  for (const unsigned char byte : text) {
    if (byte < ' ' || byte > '~') {
      literal += std::format("\\{:03o}", byte);
      continue;
    }
    if (byte == '"' || byte == '\\' || byte == '?') literal += '\\';
    literal += static_cast<char>(byte);
  }
  return literal + '"';
}

// The shortest digits that read back as the same float.
std::string FloatLiteral(float value) {
  std::string digits = std::format("{}", value);
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return digits + 'f';
}

// One that C++11 lacks is left as void.
std::string_view CppType(Element element) {
  static const std::map<Element, std::string_view> kTypes = {
      {Element::FLOAT32, "float"},   {Element::FLOAT64, "double"}, {Element::BOOL, "bool"},
      {Element::INT8, "int8_t"},     {Element::INT16, "int16_t"},  {Element::INT32, "int32_t"},
      {Element::INT64, "int64_t"},   {Element::UINT8, "uint8_t"},  {Element::UINT16, "uint16_t"},
      {Element::UINT32, "uint32_t"}, {Element::UINT64, "uint64_t"}};
  return kTypes.contains(element) ? kTypes.at(element) : "void";
}

// As "int8" or "float32".
std::string TypeName(Element element) {
  std::string name = schema::EnumNameElement(element);
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  return name;
}

// A scalar has the one size 1, since an array cannot be empty.
std::string SizeList(const Variable& tensor) {
  std::string list;
  for (const int size : tensor.shape) {
    if (size < 0) throw InputError("the shape of '{}' is not fixed", tensor.name);
    if (!list.empty()) list += ", ";
    list += std::to_string(size);
  }
  return list.empty() ? "1" : list;
}

// The scale and the zero point. Like the runtime, it takes the first, and wants both or neither.
std::pair<float, int64_t> GridOf(const Variable& tensor) {
  const auto& grid = tensor.quantization;
  if (!grid || grid->scales.empty() || grid->zero_points.empty()) return {0, 0};
  if (!std::isfinite(grid->scales[0]) || !std::in_range<int32_t>(grid->zero_points[0])) {
    throw InputError("the scale or the zero point of '{}' is out of range", tensor.name);
  }
  return {grid->scales[0], grid->zero_points[0]};
}

// `kind` is "Input" or "Output".
std::string PortConstants(std::string_view kind, const std::vector<int>& ports,
                          const Subgraph& graph, const std::vector<FirmwarePort>& layouts) {
  std::string text = std::format("constexpr int kNumberOf{}s = {};\n", kind, ports.size());
  if (ports.empty()) return text;

  text += std::format("constexpr ModelPort kModel{}s[] = {{\n", kind);
  for (const int t : ports) {
    const Variable& tensor = graph.tensors[t];
    const auto [scale, zero_point] = GridOf(tensor);
    const auto named = std::ranges::find(layouts, tensor.name, &FirmwarePort::name);
    const std::string layout = named == layouts.end() ? "" : named->layout;
    text += std::format("    {{{}, \"{}\", {}, {}, {}, {{{}}}, {}}},\n", StringLiteral(tensor.name),
                        TypeName(tensor.type), FloatLiteral(scale), zero_point, tensor.rank(),
                        SizeList(tensor), StringLiteral(layout));
  }
  text += "};\n";

  const Variable& first = graph.tensors[ports.front()];
  const auto [scale, zero_point] = GridOf(first);
  const int64_t elements = ElementCount(Shape(first.shape.begin(), first.shape.end()));
  return text + std::format(kFirstPort, kind, CppType(first.type), FloatLiteral(scale), zero_point,
                            elements, first.rank(), SizeList(first));
}

// The runtime looks up the operators of every graph, even of one that never runs.
std::string Resolver(const File& file) {
  std::set<std::string_view> methods;
  std::set<std::string> lacking;
  for (const Subgraph& graph : file.graphs) {
    for (const Operator& op : graph.operators) {
      const std::string_view method = RegistrationOf(op);
      if (method.empty()) {
        lacking.insert(op.code == Op::CUSTOM ? StringLiteral(op.custom_name) : op.Name());
      } else {
        methods.insert(method);
      }
    }
  }
  std::string body;
  for (const std::string_view method : methods) {
    body += std::format("  ok = ok && resolver.{}() == 0;\n", method);
  }
  if (methods.empty()) body += "  static_cast<void>(resolver);\n";
  for (const std::string& name : lacking) {
    body += std::format("  // TFLite Micro lacks {}, which is neither added nor counted.\n", name);
  }
  return std::format(kResolver, methods.size(), body);
}

std::string ByteList(std::string_view bytes) {
  constexpr size_t kBytesPerLine = 16;
  std::string list;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i % kBytesPerLine == 0) list += "\n   ";
    list += std::format(" 0x{:02x},", static_cast<unsigned char>(bytes[i]));
  }
  return list;
}

}  // namespace
}  // namespace firmware

std::map<std::string, std::string> FirmwareFiles(std::string_view tflite, int64_t arena_bytes,
                                                 const std::vector<FirmwarePort>& layouts) {
  const File file = ParseFile(tflite);
  const Subgraph& graph = file.graphs.front();
  const std::string inputs = firmware::PortConstants("Input", graph.inputs, graph, layouts);
  const std::string outputs = firmware::PortConstants("Output", graph.outputs, graph, layouts);
  const std::string resolver = firmware::Resolver(file);
  return {
      {"model_data.h", std::format(firmware::kHeader, arena_bytes, inputs, outputs, resolver)},
      {"model_data.cc", std::format(firmware::kSource, firmware::ByteList(tflite), tflite.size())}};
}

}  // namespace quantplan::tflite
