# Ceres is found only if C is enabled too: it needs OpenMP for C.
project('quantplan', 'c', 'cpp',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: [
    'cpp_std=c++20', 'optimization=2', 'debug=false', 'warning_level=2',
    # Most of a file's compile time goes to the libraries' templates, which a group pays for once.
    'unity=on', 'unity_size=17',
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  cpp.get_supported_arguments(
    # SuiteSparse's build needs this level already.
    '-march=x86-64-v3',
    # These let loops that round, clamp and sum be vectorised, and change no result.
    '-fno-math-errno', '-fno-trapping-math', '-fopenmp-simd',
    '-Wno-missing-field-initializers',
  ),
  # With BMI2, protobuf's headers include one that GCC forbids including directly.
  cpp.get_supported_arguments('-mno-bmi2'),
  # Ceres is built with 16-byte alignment, and Eigen's allocator must agree across the two.
  '-DEIGEN_MAX_ALIGN_BYTES=16',
  language: 'cpp',
)

# mold returns while a child of its still has the output open, so a program that is run at once can
# fail with "Text file busy".
add_project_link_arguments(cpp.get_supported_link_arguments('-Wl,--no-fork'), language: 'cpp')

root_include = include_directories('.')
threads = dependency('threads')
json = dependency('nlohmann_json', include_type: 'system')
openblas = dependency('openblas', include_type: 'system')

subdir('solver')
subdir('solver/python')
if get_option('python') != 'python'
  subdir_done()
endif
subdir('src')
subdir('server')
subdir('clients/cli')

quantplan = executable('quantplan', cli_sources,
  dependencies: [server, httplib, dependency('CLI11', include_type: 'system')],
  # CLI11 is slow to optimise fully. At level 0, the linker would keep this target's unoptimised
  # copies of std::string's functions for the whole program.
  override_options: ['optimization=1'],
  install: true,
)
install_subdir('examples', install_dir: 'share/quantplan')
install_subdir('docs', install_dir: 'share/quantplan')

subdir('tests')
