target_texts = []
foreach name : ['onnx', 'generic']
  target_texts += import('fs').read(name + '.json')
endforeach
configure_file(
  input: 'built_in.h.in',
  output: 'built_in.h',
  configuration: {'TARGETS': ','.join(target_texts)},
)
