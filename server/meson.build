httplib = dependency('httplib', method: 'cmake', modules: ['httplib::httplib'],
  include_type: 'system')

server_assets = static_library('server_assets', 'assets.cc',
  cpp_args: '-DQUANTPLAN_VERSION="@0@"'.format(meson.project_version()),
  include_directories: root_include,
)

server = declare_dependency(
  link_with: static_library('server',
    'connection.cc',
    'disk.cc',
    'guard.cc',
    'jobs.cc',
    'lanes.cc',
    'listener.cc',
    'metrics.cc',
    'openapi.cc',
    'reply.cc',
    'routes.cc',
    'server.cc',
    'slots.cc',
    'store.cc',
    'task.cc',
    'transfer.cc',
    'upload.cc',
    'worker.cc',
    # The library's backlog of 5 would make a burst of clients wait a second.
    cpp_args: '-DCPPHTTPLIB_LISTEN_BACKLOG=1024',
    link_with: server_assets,
    dependencies: [core, httplib, threads, dependency('sqlite3', include_type: 'system')],
    # The time goes to planning, and httplib takes much longer to compile at level 2.
    override_options: ['optimization=1'],
  ),
  dependencies: core,
)
