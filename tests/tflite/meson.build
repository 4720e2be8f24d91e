tflite_tests = files(
  'convert_test.cc',
  'cut_test.cc',
  'exact_test.cc',
  'arena_test.cc',
  'file_test.cc',
  'firmware_test.cc',
  'fuzz_model.cc',
  'network.cc',
  'read_test.cc',
  'structure_test.cc',
  'write_test.cc',
)
