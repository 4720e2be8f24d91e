// The extension module. It is private to the package quantplan.solver, which checks a user's arrays
// and gives the answers their public form. Its types are in _native.pyi there.
#include <cblas.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "solver/python/interruptible.h"
#include "solver/python/term_arrays.h"
#include "solver/request.h"

namespace gp::python {
namespace {

namespace nb = nanobind;

template <typename T>
using Array = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
// Names and values, as SetOption takes them.
using OptionTexts = std::vector<std::pair<std::string, std::string>>;

template <typename T>
std::vector<T> Copy(const Array<T>& array) {
  return std::vector<T>(array.data(), array.data() + array.size());
}

// The arrays are copied, since other threads may change them once the GIL is released.
void InitTermArrays(TermArrays* place, int column_count, const Array<std::int64_t>& sizes,
                    const Array<bool>& is_equality, const Array<double>& coefficients,
                    const Array<std::int64_t>& rows, const Array<std::int64_t>& columns,
                    const Array<double>& exponents) {
  if (rows.size() != exponents.size() || columns.size() != exponents.size()) {
    throw InputError("each exponent needs one row and one column");
  }
  std::vector<std::vector<Power>> powers(coefficients.size());
  for (std::size_t p = 0; p < exponents.size(); ++p) {
    powers.at(rows(p)).push_back({static_cast<int>(columns(p)), exponents(p)});
  }
  new (place) TermArrays{column_count, Copy(sizes), Copy(is_equality), Copy(coefficients),
                         std::move(powers)};
}

Request RequestWith(const OptionTexts& options, const std::stop_token& stop) {
  Request request;
  for (const auto& [name, value] : options) SetOption(request, name, value);
  request.options.stop = stop;
  return request;
}

Summary SolveProgram(const TermArrays& arrays, const OptionTexts& options) {
  Summary summary;
  RunInterruptibly([&](const std::stop_token& stop) {
    summary = Solve(ToProgram(arrays), RequestWith(options, stop).options);
  });
  return summary;
}

std::string SolveModel(const TermArrays& arrays, const std::map<int, double>& constants,
                       const std::map<int, double>& start, const OptionTexts& options) {
  std::string json;
  RunInterruptibly([&](const std::stop_token& stop) {
    const Model model = ToModel(arrays, constants, start);
    json = RenderJson({SolveSweep(model, {}, RequestWith(options, stop).options)});
  });
  return json;
}

std::string SolveProblem(const nb::bytes& problem, const OptionTexts& options) {
  const std::string_view text(problem.c_str(), problem.size());
  std::string json;
  RunInterruptibly([&](const std::stop_token& stop) {
    Request request = RequestWith(options, stop);
    request.problem = text;
    json = RenderJson(Run(request));
  });
  return json;
}

std::map<std::string_view, bool> WhetherOptionsRepeat() {
  std::map<std::string_view, bool> repeats;
  for (const RequestOption& option : RequestOptions()) repeats[option.name] = option.repeats;
  return repeats;
}

void Define(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<TermArrays>(module, "TermArrays").def("__init__", InitTermArrays);
  nb::class_<Conflict>(module, "Conflict")
      .def_ro("equality", &Conflict::equality)
      .def_ro("index", &Conflict::index)
      .def_ro("log_relaxation", &Conflict::log_relaxation);
  nb::class_<Summary>(module, "Summary")
      .def_prop_ro("status", [](const Summary& summary) { return StatusName(summary.status); })
      .def_ro("log_cost", &Summary::log_cost)
      .def_ro("log_x", &Summary::log_x)
      .def_ro("duals", &Summary::duals)
      .def_ro("equality_duals", &Summary::equality_duals)
      .def_ro("iterations", &Summary::iterations)
      .def_ro("primal_residual", &Summary::primal_residual)
      .def_ro("dual_residual", &Summary::dual_residual)
      .def_ro("gap", &Summary::gap)
      .def_ro("conflicts", &Summary::conflicts)
      .def_ro("ray", &Summary::ray);
  module.def("solve_program", SolveProgram, "arrays"_a, "options"_a);
  module.def("solve_model", SolveModel, "arrays"_a, "constants"_a, "start"_a, "options"_a);
  module.def("solve_problem", SolveProblem, "problem"_a, "options"_a);
  module.def("whether_options_repeat", WhetherOptionsRepeat);
}

}  // namespace
}  // namespace gp::python

// The macro's function takes the module by value.
NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  // Solves run side by side on Python's threads. The wheel's OpenBLAS is a private copy, so this
  // leaves NumPy's alone.
  openblas_set_num_threads(1);
  gp::python::Define(module);
}
