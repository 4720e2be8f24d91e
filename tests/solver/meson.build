solver_tests = files(
  'fuzz_problem.cc',
  'integer_test.cc',
  'language_test.cc',
  'model_test.cc',
  'request_test.cc',
  'signomial_test.cc',
  'solve_test.cc',
  'time_limit_test.cc',
  'warnings_test.cc',
)
