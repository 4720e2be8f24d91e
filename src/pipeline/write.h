// The last step: the files of the chosen candidate, and what the user is told of it.
#pragma once

#include "src/pipeline/prepare.h"
#include "src/recover/recover.h"
#include "src/runtime/timing.h"
#include "src/store/stored_plan.h"

namespace quantplan {

// The model that the user would run, model.tflite or else model.onnx, with any files that it reads.
Files RunnableFiles(const PlanningInputs& inputs, const Profile& profile,
                    const Candidate& candidate);

// The sizes that writing a candidate shows: its file's, with any external data, and the flash and
// RAM that it takes on a microcontroller.
Amounts WrittenSizes(const PlanningInputs& inputs, const Profile& profile,
                     const Candidate& candidate);

// The time of that model beside the user's own, from runs that fill `budget` seconds.
Timing TimeWritten(const PlanningInputs& inputs, const Candidate& candidate, double budget);
// The plan must have been measured.
void RecordTiming(const Timing& timing, Plan& plan);

// The model and its weights, by file name. Adds to the plan that model's size and time, how the
// runtime computes it, and what the checker makes of it.
Files WriteModel(const PlanningInputs& inputs, const Profile& profile, Candidate& candidate);

// Adds the profile's notes and warnings, and those that follow from the finished plan.
void AddMessages(const Profile& profile, const Target& target, Plan& plan);

// For a limit on KL or classes that was judged on calibration samples. It says if those look like
// the model's training data.
void WarnOfSureSamples(const Profile& profile, const Goal& goal, Plan& plan);

}  // namespace quantplan
