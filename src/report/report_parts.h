// The pieces of report.html. It has no script: every chart is inline SVG.
#pragma once

#include <string>
#include <vector>

#include "solver/discrete/search.h"
#include "src/plan/plan.h"

namespace quantplan::report {

// Safe in text and in a quoted attribute.
std::string Escaped(const std::string& text);
// The CSS class that gives a width its colour.
std::string ClassOf(int bits);

// What the plan comes to at one step of the execution.
struct StepFigures {
  std::string name;
  std::vector<int> weights;
  int bits = 0;  // Of its weights, or else of its first input.
  double error_share = 0;
  int64_t live_bytes = 0;
};

int BitsOf(const Activation& activation, const Plan& plan);
std::vector<StepFigures> FiguresOf(const Structure& structure, const Plan& plan);

// The corners of the lower convex hull of error against the bytes of the weights, the file
// or the activations, with the other kind and every pin as the plan has them. No choice of widths
// has less error in as few bytes as a corner.
std::vector<discrete::Tradeoff> FrontierCorners(const Profile& profile, const Plan& plan,
                                                Resource size);

// Each is a <figure>, or empty if there is nothing to show.
std::string ErrorChart(const std::vector<StepFigures>& steps, std::string_view noun = "step");
std::string MemoryChart(const std::vector<StepFigures>& steps, const Plan& plan);
std::string FrontierChart(const Profile& profile, const Plan& plan, Resource size);

// A row for each step, beside the graph.
std::string GraphTable(const Profile& profile, const Plan& plan,
                       const std::vector<StepFigures>& steps);

// A GGUF model is shown by its tensors, in place of its steps.
std::vector<StepFigures> FiguresOfTensors(const Structure& structure, const Plan& plan);
std::string TypeLegend(const Plan& plan);
std::string TensorTable(const Profile& profile, const Plan& plan,
                        const std::vector<StepFigures>& tensors);

}  // namespace quantplan::report
