"""Runs a Java program with Debian's libraries, or on a JDK 21 that is somewhere on PATH."""
import os
import subprocess as sp


def java(lab, name, source, jars=(), options=()):
    path = ":".join(f"/usr/share/java/{jar}.jar" for jar in jars)
    classes = lab.build(name + ".java", source, f"-cp {path}" if jars else "")
    return launch(lab, "java", *options, "-cp", f"{classes}:{path}".rstrip(":"), name)


def java21(lab, name, source, options=()):
    folder = next(folder for folder in os.get_exec_path() if os.path.exists(f"{folder}/javac")
                  and sp.run([f"{folder}/javac", "-version"], capture_output=True, text=True, check=False).stdout.startswith("javac 21"))
    lab.run(f"{folder}/javac", "-d", "classes", lab.write(name + ".java", source))
    return launch(lab, f"{folder}/java", *options, "-cp", "classes", name)


def launch(lab, *argv):
    jvm = lab.start(*argv)
    lab.undo.append(lambda: (jvm.terminate(), jvm.wait(5)))  # so that it removes its hsperfdata file
    return jvm
