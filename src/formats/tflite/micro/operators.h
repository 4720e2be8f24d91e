// The operators that TFLite Micro has: how firmware registers each, and the structs that it keeps.
#pragma once

#include <string_view>

#include "src/formats/tflite/file.h"

namespace quantplan::tflite {

// The method of MicroMutableOpResolver that registers it, as "AddConv2D" (or "AddEthosU"), or empty
// if TFLite Micro lacks the operator.
std::string_view RegistrationOf(const Operator& op);

namespace micro {

// For an operator that runs other graphs, or whose memory is not modelled for another reason.
inline constexpr int kUnknownBytes = -1;

struct Registration {
  std::string_view method;
  int options_bytes = 0;  // Of the struct that its options are parsed into.
  int kernel_bytes = 0;   // Of the struct in which its kernel keeps what it has prepared.
};

// Empty if TFLite Micro lacks the operator.
Registration FindRegistration(const Operator& op);

// Whether it is the operator in which Vela wraps the NPU's commands.
inline bool RunsOnEthosU(const Operator& op) {
  return op.code == Op::CUSTOM && op.custom_name == "ethos-u";
}

}  // namespace micro
}  // namespace quantplan::tflite
