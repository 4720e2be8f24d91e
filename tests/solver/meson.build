solver_tests = files()
