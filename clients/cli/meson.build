cli_sources = files('commands.cc', 'main.cc')
