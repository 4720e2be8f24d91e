doctest = dependency('doctest', include_type: 'system')

subdir('solver')
subdir('tflite')

planner_tests = files(
  'base/base_test.cc',
  'clients/cli_test.cc',
  'data/files.cc',
  'data/folder_test.cc',
  'data/fuzz_data.cc',
  'data/image_test.cc',
  'data/range_warnings_test.cc',
  'data/samples_test.cc',
  'export/export_test.cc',
  'export/onnx_file_test.cc',
  'export/program_text_test.cc',
  'measure/measure_test.cc',
  'measure/scale_channels_test.cc',
  'measure/statistics_test.cc',
  'model/model_test.cc',
  'passes/adjoint_test.cc',
  'passes/analyze_test.cc',
  'passes/channel_groups_test.cc',
  'passes/rewrites_test.cc',
  'pipeline/deploy_test.cc',
  'pipeline/file_limits_test.cc',
  'pipeline/promise_test.cc',
  'pitfalls_test.cc',
  'plan/continuous_test.cc',
  'plan/gguf_plan_test.cc',
  'plan/gguf_profile.cc',
  'plan/planner_test.cc',
  'plan/random_profile.cc',
  'plan/search_test.cc',
  'plan/slopes_test.cc',
  'plan/time_test.cc',
  'quantize/block_types_test.cc',
  'quantize/grid_test.cc',
  'quantize/round_weights_test.cc',
  'quantplan_test.cc',
  'recover/recover_test.cc',
  'released/released_test.cc',
  'released/tflite_test.cc',
  'released/writers_test.cc',
  'report/report_test.cc',
  'request_test.cc',
  'solver/discrete/brute_force_test.cc',
  'stored_plans_test.cc',
  'support/job.cc',
  'support/models.cc',
  'targets/targets_test.cc',
)

test('quantplan', executable('quantplan_tests',
  'main.cc', solver_tests, planner_tests, tflite_tests,
  cpp_args: [
    '-DSOURCE_DIR="@0@"'.format(meson.project_source_root()),
    '-DBINARY="@0@"'.format(quantplan.full_path()),
    # Under Clang, doctest names cases by their lines, which repeat within a unity group.
    '-DDOCTEST_COUNTER=__COUNTER__',
  ],
  dependencies: [
    doctest, flatbuffers, ggml, httplib, onnx, dependency('protobuf', include_type: 'system'),
    server,
  ],
  # Test bodies gain nothing from optimisation, and compile in half the time without.
  override_options: ['optimization=0'],
), depends: quantplan, timeout: 600)
