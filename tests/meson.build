doctest = dependency('doctest', include_type: 'system')

subdir('solver')

test('quantplan', executable('quantplan_tests',
  'main.cc', solver_tests,
  cpp_args: ['-DSOURCE_DIR="@0@"'.format(meson.project_source_root())],
  dependencies: [doctest, json, solver],
  # Test bodies gain nothing from optimisation, and compile in half the time without.
  override_options: ['optimization=0'],
), timeout: 600)
