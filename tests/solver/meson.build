solver_tests = files('fuzz_problem.cc', 'model_test.cc', 'request_test.cc', 'signomial_test.cc', 'solve_test.cc')
