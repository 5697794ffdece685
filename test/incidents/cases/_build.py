"""Builds C++, C#, Erlang and tokio programs."""
import glob
import hashlib
import json
import os
import pathlib
import shutil
import subprocess as sp

from lab import BUILDS

CARGO = """[package]
name = "%s"
version = "0.1.0"
edition = "2021"
[dependencies]
tokio = { version = "1", features = ["rt-multi-thread", "net", "io-util", "sync", "time"] }
"""
OFFLINE = '[source.crates-io]\nreplace-with = "debian"\n[source.debian]\ndirectory = "/usr/share/cargo/registry"\n'


def cpp(lab, name, source):
    lab.run("g++", "-O2", "-g", "-pthread", "-o", name, lab.write(name + ".cc", source))
    return lab.start(lab.dir / name)


def erlang(lab, main, **modules):
    lab.run("erlc", *(lab.write(name + ".erl", source) for name, source in modules.items()))
    return lab.start("erl", "-noinput", "-s", main)


def dotnet(lab, name, source):
    """Compiles with the SDK's own compiler, so that nothing is restored from a registry."""
    root = pathlib.Path(shutil.which("dotnet")).resolve().parent
    env = {**os.environ, "DOTNET_CLI_TELEMETRY_OPTOUT": "1", "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1", "TMPDIR": str(lab.dir)}
    folder = BUILDS / hashlib.sha256(source.encode()).hexdigest()[:16]
    with lab.building(folder):
        if not (folder / f"{name}.dll").exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.cs").write_text(source)
            framework = {"name": "Microsoft.NETCore.App", "version": max(os.listdir(root / "shared/Microsoft.NETCore.App"))}
            (folder / f"{name}.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": {"framework": framework}}))
            references = [f"-r:{dll}" for dll in glob.glob(f"{root}/packs/Microsoft.NETCore.App.Ref/*/ref/*/*.dll")]
            sp.run(["dotnet", max(glob.glob(f"{root}/sdk/*/Roslyn/bincore/csc.dll")), "-nologo", "-optimize", "-debug:portable",
                    f"-out:{name}.dll", *references, f"{name}.cs"], cwd=folder, env=env, check=True, stdout=2)
    return lab.start("dotnet", folder / f"{name}.dll", env=env)


def tokio(lab, name, source):
    """A release build on Debian's crates. The first build takes a minute or so; later ones are kept."""
    folder = BUILDS / hashlib.sha256(source.encode()).hexdigest()[:16]
    with lab.building(folder):
        if not (folder / name).exists():
            for path, text in ("Cargo.toml", CARGO % name), ("src/main.rs", source), (".cargo/config.toml", OFFLINE):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text)
            sp.run(["cargo", "build", "-q", "--offline", "--release", "--target-dir", BUILDS / "tokio"], cwd=folder, check=True)
            shutil.copy(BUILDS / "tokio/release" / name, folder)
    return lab.start(folder / name)
