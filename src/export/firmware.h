#pragma once

#include "src/store/stored_plan.h"

namespace quantplan {

inline bool HasFirmware(const StoredPlan& stored) {
  return !stored.tflite.empty() && stored.target.tflite_runtime != "litert";
}

// model_data.cc and model_data.h, which hold the file that is flashed. For an NPU that is Vela's,
// which is among the result too.
Files FirmwareFiles(const StoredPlan& stored, Names& notes);

}  // namespace quantplan
