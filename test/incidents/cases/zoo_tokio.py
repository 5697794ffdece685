"""A Rust tokio server is at rest, with an open connection."""
import _zoo as zoo

GROUP, NEEDS = "zoo", ["librust-tokio-dev"]
MANIFEST = """[package]
name = "echo"
version = "0.1.0"
edition = "2021"
[dependencies]
tokio = { version = "1", features = ["rt-multi-thread", "net", "io-util"] }
[profile.release]
opt-level = 1
"""
SOURCE = """fn main() {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:8013").await.unwrap();
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move { let (mut from, mut to) = client.split(); tokio::io::copy(&mut from, &mut to).await });
        }
    })
}
"""


@zoo.opaque
def make(lab):
    project = zoo.BUILDS / "zoo-tokio"
    with lab.building(project):
        if not (project / "target/release/echo").exists():
            lab.run("cp", "-rT", lab.write("echo/src/main.rs", SOURCE).parents[1], project)
            (project / "Cargo.toml").write_text(MANIFEST)
            zoo.build(project, "cargo", "build", "--release", "--offline", "--config", 'source.crates-io.replace-with="debian"',
                      "--config", 'source.debian.directory="/usr/share/cargo/registry"')
    server = lab.start(project / "target/release/echo")
    zoo.talk(lab, 8013, b"hello", b"hello")
    return server
