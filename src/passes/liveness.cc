// An activation is in memory from the step that writes it to the last that reads it or a view of
// it. Inputs are there from the start, and outputs stay to the end.
#include "src/passes/analyze.h"

namespace quantplan {

void ComputeLiveness(const Model& model, Structure& structure) {
  const std::map<std::string, int> index = IndexActivations(structure);
  const int steps = static_cast<int>(structure.steps.size());
  std::vector<int> first(index.size(), 0);
  std::vector<int> last(index.size(), 0);
  const auto keep_until = [&](const std::string& tensor, int step) {
    const int owner = structure.activations[index.at(tensor)].view_of;
    last[owner == kNone ? index.at(tensor) : owner] = step;
  };
  for (int s = 0; s < steps; ++s) {
    for (const std::string& input : structure.steps[s].inputs) keep_until(input, s);
    for (const std::string& output : structure.steps[s].outputs) {
      first[index.at(output)] = s;
      keep_until(output, s);
    }
  }
  for (const Port& output : model.outputs) {
    if (index.contains(output.name)) keep_until(output.name, steps - 1);
  }
  structure.live.assign(steps, {});
  for (int a = 0; a < std::ssize(index); ++a) {
    if (structure.activations[a].view_of != kNone) continue;
    for (int s = first[a]; s <= last[a] && s < steps; ++s) structure.live[s].push_back(a);
  }
}

}  // namespace quantplan
