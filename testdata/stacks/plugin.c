/* A library for tests to damage while a thread of plugin_host waits inside it. */
static __attribute__((noinline, noipa)) int plugin_private(int (*wait)(void)) { return wait() + 1; }

int plugin_run(int (*wait)(void)) { return plugin_private(wait) + 1; }
