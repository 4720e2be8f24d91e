# Generated while configuring, so that the linter finds it in a tree that was never compiled.
configure_file(input: 'schema.fbs', output: 'schema_generated.h',
  command: [find_program('flatc'), '--cpp', '--scoped-enums', '--gen-object-api', '--reflect-names',
    '--no-warnings', '-o', meson.current_build_dir(), '@INPUT@'],
)
flatbuffers = dependency('flatbuffers', include_type: 'system').partial_dependency(
  compile_args: true, includes: true)

tflite_sources = files(
  'archive.cc',
  'edit.cc',
  'file_read.cc',
  'file_write.cc',
  'freeze.cc',
  'kernels.cc',
  'lower.cc',
  'lower_elementwise.cc',
  'lower_layers.cc',
  'lower_layout.cc',
  'lower_recurrent.cc',
  'lower_reductions.cc',
  'place.cc',
  'read.cc',
  'simplify.cc',
  'structure.cc',
  'widen.cc',
  'write.cc',
)
