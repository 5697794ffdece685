"""A Rust server's worker loads its settings under a Once, and the loader asks for the settings."""
from _common import stays
from lab import Truth

GROUP, NEEDS = "runtime", []
SOURCE = """use std::{net::TcpListener, sync::OnceLock, thread};
static SETTINGS: OnceLock<u32> = OnceLock::new();
#[inline(never)]
fn settings() -> u32 { *SETTINGS.get_or_init(|| { println!("loading"); settings() + 1 }) }
fn main() {
    thread::spawn(settings);
    TcpListener::bind("127.0.0.1:8080").unwrap().accept().unwrap();
}
"""


def make(lab):
    server = lab.start(lab.build("shop.rs", SOURCE))
    lab.logged("loading")
    stays(server, seconds=0.5)
    return Truth(server.pid, "stuck", says=["settings"])
