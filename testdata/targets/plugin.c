// A library that needs no relocation, so that a program can map it itself. It calls back.
static __attribute__((noinline)) int plugin_inner(int (*back)(void)) { return back() * 3; }

int plugin_call(int (*back)(void)) { return plugin_inner(back) * 5; }
