httplib = dependency('httplib', method: 'cmake', modules: ['httplib::httplib'],
  include_type: 'system')

server = declare_dependency(
  link_with: static_library('server', 'routes.cc', 'server.cc',
    dependencies: [core, httplib, threads],
    # The time goes to planning, and httplib takes three times as long to compile optimised.
    override_options: ['optimization=0'],
  ),
  dependencies: core,
)
