tflite_tests = files(
  'arena_test.cc',
  'convert_test.cc',
  'cut_test.cc',
  'exact_test.cc',
  'file_test.cc',
  'firmware_test.cc',
  'fuzz_model.cc',
  'network.cc',
  'read_test.cc',
  'structure_test.cc',
  'write_test.cc',
)
