# The extension module quantplan.solver._native. release/wheel_with_solver.py puts it into a wheel.
python = import('python').find_installation(get_option('python'))

# nanobind comes as source, and is compiled for each version of Python.
nanobind_root = run_command('python', '-c', 'import nanobind; print(nanobind.__path__[0])',
  check: true).stdout().strip()
# Meson's include_directories refuses a path into an environment that lies in the source tree.
nanobind_headers = declare_dependency(compile_args: [
  '-isystem' + nanobind_root / 'include', '-isystem' + nanobind_root / 'ext/robin_map/include',
])
nanobind = static_library('nanobind', nanobind_root / 'src/nb_combined.cpp',
  cpp_args: '-fno-strict-aliasing',
  dependencies: [nanobind_headers, python.dependency()],
  gnu_symbol_visibility: 'hidden',
  override_options: ['optimization=1', 'warning_level=0'],
)

alias_target('python-module', python.extension_module('_native',
  'interruptible.cc',
  'module.cc',
  'term_arrays.cc',
  dependencies: [
    solver, dependency('CHOLMOD'), nanobind_headers, openblas, threads,
    python.dependency(include_type: 'system'),
  ],
  link_with: nanobind,
  # The process may have loaded an older C++ library already, so the module has a private one.
  link_args: ['-static-libstdc++', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  override_options: ['optimization=1'],
))
