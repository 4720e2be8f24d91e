# The inner loops see only indices that presolve has checked. The standard library's bounds checks
# would keep them from being vectorised, so those stay on only in the rest.
solver_kernel = static_library('gp_kernel',
  'internal/barrier_method.cc',
  'internal/cholesky.cc',
  'internal/interior_point.cc',
  'internal/light_factor.cc',
  'internal/newton_system.cc',
  'internal/normal_matrix.cc',
  'internal/smooth_program.cc',
  cpp_args: get_option('b_sanitize').contains('address') ? [] : ['-U_GLIBCXX_ASSERTIONS'],
  include_directories: root_include,
  dependencies: dependency('CHOLMOD', include_type: 'system'),
)
solver_library = static_library('gp',
  'expression.cc',
  'internal/constants.cc',
  'internal/dependent_rows.cc',
  'internal/descent.cc',
  'internal/diagnose.cc',
  'internal/indexed_model.cc',
  'internal/instance.cc',
  'internal/json_form.cc',
  'internal/lexer.cc',
  'internal/limits.cc',
  'internal/local_program.cc',
  'internal/opposed_rows.cc',
  'internal/presolve.cc',
  'internal/signomial_solver.cc',
  'internal/signomial_summary.cc',
  'internal/substitution.cc',
  'internal/text.cc',
  'internal/text_form.cc',
  'internal/workspace.cc',
  'model.cc',
  'read.cc',
  'render_json.cc',
  'render_table.cc',
  'request.cc',
  'solve.cc',
  include_directories: root_include,
  dependencies: [json, threads],
  link_whole: solver_kernel,
  install: true,
  install_dir: 'lib',
)
solver = declare_dependency(link_with: solver_library, include_directories: root_include)

install_headers('expression.h', 'model.h', 'program.h', 'read.h', 'request.h', 'solve.h',
  subdir: 'quantplan/solver')
configure_file(
  input: '../release/quantplan-solver.pc.in',
  output: 'quantplan-solver.pc',
  configuration: {'VERSION': meson.project_version()},
  install_dir: 'lib/pkgconfig',
)

# The exact search over whole options. It is not a part of the installed library, which so needs no
# HiGHS.
discrete = declare_dependency(link_with: static_library('discrete',
  'discrete/buckets.cc',
  'discrete/knapsack.cc',
  'discrete/mixed_integer.cc',
  'discrete/priced.cc',
  'discrete/problem.cc',
  'discrete/search.cc',
  include_directories: root_include,
  dependencies: dependency('highs', include_type: 'system'),
))
