#include "src/formats/tflite/micro/firmware.h"

#include <bit>
#include <cmath>
#include <random>
#include <sstream>

#include "src/base/errors.h"
#include "src/formats/tflite/micro/operators.h"
#include "tests/support/checks.h"
#include "tests/tflite/network.h"

namespace quantplan::tflite::firmware {
namespace {

// What lies between the first `from` and the next `to`.
std::string Between(const std::string& text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  const size_t begin = text.find(from) + from.size();
  return text.substr(begin, text.find(to, begin) - begin);
}

Network TwoLayers(float input_scale = 0.5F) {
  Network net({1, 4, 6, 2});
  net.Finish(net.Softmax("y", net.Conv("b", net.Conv("a", net.input, 2), 3)));
  net["x"].type = Element::INT8;
  net["x"].quantization = std::make_unique<schema::QuantizationT>();
  net["x"].quantization->scales = {input_scale};
  net["x"].quantization->zero_points = {-7};
  return net;
}

std::string HeaderOf(const Network& net) {
  return FirmwareFiles(SerializeFile(net.file), 4096, {{"x", "NHWC"}}).at("model_data.h");
}

TEST_CASE("firmware's array holds the bytes of the file") {
  const std::string bytes = SerializeFile(TwoLayers().file);
  const std::string source = FirmwareFiles(bytes, 4096, {}).at("model_data.cc");
  std::istringstream list(
      Between(source, "alignas(16) const unsigned char g_model_data[] = {", "}"));
  std::string read;
  int byte = 0;
  char comma = 0;
  while (list >> std::hex >> byte >> comma) read += static_cast<char>(byte);
  CHECK(read == bytes);
  CHECK(Between(source, "g_model_data_len = ", ";") == std::to_string(bytes.size()));
  CHECK_THROWS_AS(FirmwareFiles(bytes.substr(0, 40), 4096, {}), InputError);
}

TEST_CASE("firmware's header describes the arena, the inputs and the outputs") {
  const std::string header = HeaderOf(TwoLayers());
  CHECK(Between(header, "kTensorArenaSize = ", ";") == "4096");
  CHECK(Between(header, "kModelInputs[] = {\n    ", ",\n};") ==
        R"({"x", "int8", 0.5f, -7, 4, {1, 4, 6, 2}, "NHWC"})");
  CHECK(Between(header, "kModelOutputs[] = {\n    ", ",\n};") ==
        R"({"y", "float32", 0.0f, 0, 4, {1, 4, 6, 3}, ""})");
  CHECK(Between(header, "using InputType = ", ";") == "int8_t");
  CHECK(Between(header, "kInputZeroPoint = ", ";") == "-7");
  CHECK(Between(header, "kOutputElements = ", ";") == "72");
}

TEST_CASE("a scale in firmware's header reads back as the same float") {
  std::mt19937 random(0);
  for (int i = 0; i < 200; ++i) {
    const auto scale = std::bit_cast<float>(static_cast<uint32_t>(random() % 0x7f800000));
    const std::string digits = Between(HeaderOf(TwoLayers(scale)), "kInputScale = ", "f;");
    CHECK(std::strtof(digits.c_str(), nullptr) == scale);
    CHECK(digits.find_first_of(".e") != std::string::npos);  // "1f" is not C++.
  }
  CHECK_THROWS_WITH_AS(HeaderOf(TwoLayers(INFINITY)),
                       "the scale or the zero point of 'x' is out of range", InputError);
}

TEST_CASE("firmware registers each operator once, and names those that TFLite Micro lacks") {
  Network net = TwoLayers();
  net.Add(Op::GELU, "gelu", {net.input});
  for (const char* name : {"ethos-u", "mine\n#error \\"}) {
    net.Add(Op::CUSTOM, name, {net.input});
    net.graph().operators.back().custom_name = name;
  }
  CHECK(RegistrationOf(net.graph().operators.front()) == "AddConv2D");
  CHECK(RegistrationOf(net.graph().operators.back()).empty());

  const std::string header = HeaderOf(net);
  CHECK(Between(header, "kNumberOfOperators = ", ";") == "3");
  CHECK(Between(header, "kTfLiteOk.", "  return ok;") == R"(
  ok = ok && resolver.AddConv2D() == 0;
  ok = ok && resolver.AddEthosU() == 0;
  ok = ok && resolver.AddSoftmax() == 0;
  // TFLite Micro lacks "mine\012#error \\", which is neither added nor counted.
  // TFLite Micro lacks GELU, which is neither added nor counted.
)");
}

TEST_CASE("a tensor's name stays text in firmware's header") {
  Network net = TwoLayers();
  net["x"].name = std::string("\"\\\n?\?/*/{}\xff") + '\0' + "7";
  CHECK(Between(HeaderOf(net), "kModelInputs[] = {\n    {", ", \"int8\"") ==
        R"("\"\\\012\?\?/*/{}\377\0007")");
}

}  // namespace
}  // namespace quantplan::tflite::firmware
