// The graph is drawn down the side of the table, as a history of commits is: a dot for each step,
// and a line in a lane of its own for each tensor, from its writer to its last reader. That reads
// the same for any depth, and leaves the names all the room they need.
#include <algorithm>
#include <format>
#include <set>

#include "src/base/text.h"

#include "src/report/report_parts.h"
#include "src/report/summary.h"

namespace quantplan::report {
namespace {

constexpr double kLaneWidth = 14, kWidestGraph = 140;

using Activations = std::map<std::string, const Activation*>;

Activations ByName(const Structure& structure) {
  Activations activations;
  for (const Activation& a : structure.activations) activations[a.name] = &a;
  return activations;
}

int BitsOfFirst(const Names& tensors, const Activations& activations, const Plan& plan) {
  const auto found = tensors.empty() ? activations.end() : activations.find(tensors[0]);
  return found == activations.end() ? kFloatBits : BitsOf(*found->second, plan);
}

// The tensor in each lane above and below a step's dot. A free lane is empty.
struct Crossing {
  Names above, below;
  size_t lane = 0;
};

size_t FreeLane(Names& lanes) {
  const size_t lane = std::ranges::find(lanes, "") - lanes.begin();
  if (lane == lanes.size()) lanes.emplace_back();
  return lane;
}

std::vector<Crossing> AssignLanes(const std::vector<Step>& steps) {
  std::map<std::string, const Step*> last_reader;
  std::set<std::string> known;
  Names lanes;
  for (const Step& step : steps) {
    for (const std::string& input : step.inputs) {
      last_reader[input] = &step;
      if (known.insert(input).second) lanes.push_back(input);  // One of the model's own.
    }
    known.insert(step.outputs.begin(), step.outputs.end());
  }
  std::vector<Crossing> crossings;
  for (const Step& step : steps) {
    Crossing crossing{.above = lanes};
    for (std::string& tensor : lanes) {
      if (last_reader[tensor] == &step) tensor.clear();
    }
    crossing.lane = FreeLane(lanes);
    for (const std::string& output : step.outputs) lanes[FreeLane(lanes)] = output;
    crossing.below = lanes;
    crossings.push_back(std::move(crossing));
  }
  return crossings;
}

class Drawer {
 public:
  Drawer(const Structure& structure, const Plan& plan)
      : plan_(plan), activations_(ByName(structure)), crossings_(AssignLanes(structure.steps)) {
    const auto lanes = static_cast<double>(crossings_.back().below.size());
    spacing_ = std::min(kLaneWidth, kWidestGraph / lanes);
    width_ = spacing_ * (lanes - 1) + 20;
  }

  [[nodiscard]] double width() const { return width_; }

  // Heights are in percent, since a row grows with its name.
  [[nodiscard]] std::string Draw(const Step& step, size_t s, const StepFigures& figures) const {
    const auto& [above, below, own] = crossings_[s];
    std::string svg;
    for (size_t lane = 0; lane < below.size(); ++lane) {
      const std::string before = lane < above.size() ? above[lane] : "";
      if (!before.empty() && before == below[lane]) svg += Line(before, lane, 0, lane, 100);
      if (!before.empty() && std::ranges::count(step.inputs, before) > 0)
        svg += Line(before, lane, 0, own, 50);
      if (!below[lane].empty() && below[lane] != before)
        svg += Line(below[lane], own, 50, lane, 100);
    }
    return std::format("<svg aria-hidden=true>{}<circle class={} cx={:.1f} cy=50% r={} /></svg>",
                       svg, figures.weights.empty() ? "plain" : ClassOf(figures.bits), X(own),
                       figures.weights.empty() ? 3.5 : 6.5);
  }

  [[nodiscard]] int InputBits(const Step& step) const {
    return BitsOfFirst(step.inputs, activations_, plan_);
  }

 private:
  [[nodiscard]] double X(size_t lane) const { return 10 + spacing_ * static_cast<double>(lane); }

  [[nodiscard]] std::string Line(const std::string& tensor, size_t from, int top, size_t to,
                                 int bottom) const {
    return std::format("<line class={} x1={:.1f} y1={}% x2={:.1f} y2={}% />",
                       ClassOf(BitsOfFirst({tensor}, activations_, plan_)), X(from), top, X(to),
                       bottom);
  }

  const Plan& plan_;
  Activations activations_;
  std::vector<Crossing> crossings_;
  double spacing_, width_;
};

std::string Chip(int bits) {
  return std::format("<span class='chip {}'>{}</span>", ClassOf(bits), BitsText(bits));
}

// The live page turns each width's data into a control for pinning.
std::string WeightCells(const Profile& profile, const Plan& plan, const StepFigures& step,
                        std::set<int>& counted) {
  std::string widths, sizes;
  for (const int w : step.weights) {
    const Weight& weight = profile.structure.weights[w];
    const WeightPlan& planned = plan.weights[w];
    std::string measured;
    for (const WeightWidth& width : profile.weights[w].widths)
      measured += BitsText(width.bits) + " ";
    widths += std::format("<div class=bits data-weight='{}' data-widths='{}float'>{}{}</div>",
                          Escaped(weight.name), measured, Chip(planned.format.bits),
                          planned.reason == Reason::kPinned ? " <small>pinned</small>" : "");
    const auto bytes = static_cast<double>(planned.format.Bytes(weight.stored_elements()));
    sizes += std::format("<div>{}</div>", counted.insert(w).second ? Grouped(bytes) : "shared");
  }
  return std::format("<td>{}</td><td class=r>{}</td>", widths, sizes);
}

// As "Conv+Relu, in integers".
std::string Operators(const Step& step, const Plan& plan) {
  const auto converter = std::ranges::find(plan.converters, step.layer, &ConverterPlan::layer);
  std::string operators = Join(step.ops, "+");
  if (converter != plan.converters.end())
    return std::format("{}, {}-bit ADC", operators, converter->bits);
  if (step.layer == kNone || plan.kernels.empty()) return operators;
  return operators + (plan.kernels[step.layer].is_integer ? ", in integers" : ", in float");
}

std::vector<int> WeightsOf(const Step& step, const Structure& structure) {
  if (step.layer != kNone) return {structure.layers[step.layer].weight};
  std::vector<int> weights;
  for (int w = 0; w < std::ssize(structure.weights); ++w) {
    if (std::ranges::find_first_of(step.nodes, structure.weights[w].readers) != step.nodes.end())
      weights.push_back(w);
  }
  return weights;
}

}  // namespace

int BitsOf(const Activation& activation, const Plan& plan) {
  return activation.grid == kNone ? activation.type_bits : plan.grids[activation.grid].format.bits;
}

// As in the terminal, a grid's error goes to the first layer that reads it. Failing that, it goes
// to the first step that writes or reads it.
std::vector<StepFigures> FiguresOf(const Structure& structure, const Plan& plan) {
  const Activations activations = ByName(structure);
  std::vector<StepFigures> figures(structure.steps.size());
  std::set<const double*> charged;  // Each once, however many steps share it.
  const auto charge = [&](const double& error, size_t s) {
    if (charged.insert(&error).second && plan.error() > 0)
      figures[s].error_share += error / plan.error();
  };
  for (size_t s = 0; s < figures.size(); ++s) {
    const Step& step = structure.steps[s];
    figures[s].name = step.nodes[0];
    figures[s].bits = BitsOfFirst(step.inputs, activations, plan);
    for (const int a : structure.live[s]) {
      const Activation& live = structure.activations[a];
      figures[s].live_bytes += NumberFormat{BitsOf(live, plan)}.Bytes(live.elements);
    }
    figures[s].weights = WeightsOf(step, structure);
    for (const int w : figures[s].weights) {
      figures[s].bits = plan.weights[w].format.bits;
      charge(plan.weights[w].error, s);
    }
    if (step.layer == kNone) continue;
    const Layer& layer = structure.layers[step.layer];
    figures[s].name = layer.name;
    charge(plan.grids[layer.input_grid].error, s);
    for (const ConverterPlan& converter : plan.converters) {
      if (converter.layer == step.layer) charge(converter.error, s);
    }
  }
  for (size_t s = 0; s < figures.size(); ++s) {
    for (const Names* tensors : {&structure.steps[s].inputs, &structure.steps[s].outputs}) {
      for (const std::string& name : *tensors) {
        const int grid = activations.contains(name) ? activations.at(name)->grid : kNone;
        if (grid != kNone) charge(plan.grids[grid].error, s);
      }
    }
  }
  return figures;
}

std::string GraphTable(const Profile& profile, const Plan& plan,
                       const std::vector<StepFigures>& steps) {
  const Drawer drawer(profile.structure, plan);
  const double largest = std::ranges::max(steps, {}, &StepFigures::error_share).error_share;
  std::string html = std::format(
      "<section><h2>Layers</h2>\n<p class=hint>In the order of execution. In the graph, a dot has "
      "the colour of its weights' width, and a line that of its activation's.</p>\n"
      "<table class=steps><thead><tr><th class=r>Step<th "
      "style='width:{0:.0f}px;min-width:{0:.0f}px'>"
      "Graph<th>Layer<th>Input bits<th>Weight bits<th class=r>Weight bytes<th>Share of the error"
      "<th class=r>Live bytes</thead>\n",
      drawer.width());
  std::set<int> counted;
  for (size_t s = 0; s < steps.size(); ++s) {
    const Step& step = profile.structure.steps[s];
    html += std::format(
        "<tr id=step-{0} tabindex=-1{1}><td class=r>{0}</td><td class=graph>{2}</td>"
        "<th scope=row><bdi>{3}</bdi> <small>{4}</small></th><td>{5}</td>{6}"
        "<td class=share><b>{7}</b><i style='width:{8:.1f}px'></i></td><td class=r>{9}</td></tr>\n",
        s + 1, steps[s].weights.empty() ? " class=plain" : "", drawer.Draw(step, s, steps[s]),
        Escaped(steps[s].name), Escaped(Operators(step, plan)), Chip(drawer.InputBits(step)),
        WeightCells(profile, plan, steps[s], counted), Percent(steps[s].error_share),
        largest > 0 ? 90 * steps[s].error_share / largest : 0,
        Grouped(static_cast<double>(steps[s].live_bytes)));
  }
  return html + "</table></section>\n";
}

}  // namespace quantplan::report
