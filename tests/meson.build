doctest = dependency('doctest', include_type: 'system')

subdir('solver')

planner_tests = files(
  'base/base_test.cc',
  'data/samples_test.cc',
  'model/model_test.cc',
  'passes/adjoint_test.cc',
  'passes/analyze_test.cc',
  'passes/rewrites_test.cc',
  'quantize/grid_test.cc',
  'quantize/round_weights_test.cc',
  'support/models.cc',
)

test('quantplan', executable('quantplan_tests',
  'main.cc', solver_tests, planner_tests,
  cpp_args: ['-DSOURCE_DIR="@0@"'.format(meson.project_source_root())],
  dependencies: [core, doctest, json, onnx, dependency('protobuf', include_type: 'system'), solver],
  # Test bodies gain nothing from optimisation, and compile in half the time without.
  override_options: ['optimization=0'],
), timeout: 600)
