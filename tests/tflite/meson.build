tflite_tests = files(
  'file_test.cc',
  'fuzz_model.cc',
  'network.cc',
  'read_test.cc',
  'structure_test.cc',
  'write_test.cc',
)
