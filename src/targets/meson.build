target_texts = []
foreach name : [
  'onnx', 'onnx-signed', 'generic', 'tflite', 'tflite-micro', 'ethos-u55', 'tidl',
  'tidl-asymmetric', 'ascend', 'imx500', 'analog', 'openvino', 'tensorrt', 'qnn', 'gguf',
]
  target_texts += import('fs').read(name + '.json')
endforeach
configure_file(
  input: 'built_in.h.in',
  output: 'built_in.h',
  configuration: {
    'TARGETS': ','.join(target_texts),
    'KERNEL_TIMES': import('fs').read('kernel_times.json'),
  },
)
