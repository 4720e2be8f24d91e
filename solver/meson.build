solver_library = static_library('gp', files(), include_directories: root_include)
solver = declare_dependency(link_with: solver_library, include_directories: root_include)
