httplib = dependency('httplib', method: 'cmake', modules: ['httplib::httplib'],
  include_type: 'system')

server = declare_dependency(
  link_with: static_library('server', 'routes.cc', 'server.cc',
    dependencies: [core, httplib, threads],
    # The time goes to planning, and httplib takes much longer to compile at level 2.
    override_options: ['optimization=1'],
  ),
  dependencies: core,
)
