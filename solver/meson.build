solver_dependencies = [
  dependency('CHOLMOD', include_type: 'system'),
  dependency('eigen3', include_type: 'system'),
  json,
  threads,
]
solver_sources = files(
  'internal/cholesky.cc',
  'internal/dependent_rows.cc',
  'internal/diagnose.cc',
  'internal/interior_point.cc',
  'internal/limits.cc',
  'internal/newton_system.cc',
  'internal/normal_matrix.cc',
  'internal/presolve.cc',
  'internal/workspace.cc',
  'solve.cc',
)
solver_library = static_library('gp', solver_sources,
  include_directories: root_include,
  dependencies: solver_dependencies,
)
solver = declare_dependency(link_with: solver_library, include_directories: root_include)
