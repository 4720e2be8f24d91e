cli_sources = files(
  'batch.cc',
  'batch_file.cc',
  'batch_summary.cc',
  'commands.cc',
  'interrupts.cc',
  'main.cc',
  'output_folder.cc',
  'progress_bar.cc',
  'remote.cc',
  'solve_command.cc',
  'stored_commands.cc',
  'work_folder.cc',
)
