cli_sources = files('commands.cc', 'main.cc', 'solve_command.cc')
